"""Drawing a scene file to score and time it."""

import itertools
import statistics
import time
from collections.abc import Sequence

import torch
from tqdm import tqdm

from eagles.evaluation.scores import Distance, draw, scored_views
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.scene import View

MIN_TIMED_FRAMES = 8


def score_each(
    gaussians: Gaussians, views: Sequence[View], lpips: Distance | None, title: str
) -> dict[str, dict[str, float]]:
    """Scores by photo name."""
    return dict(scored_views(gaussians, tqdm(views, title, unit="view", leave=False, disable=None), lpips))


def frames_a_second(gaussians: Gaussians, cameras: Sequence[Camera]) -> float:
    """From the median frame, which leaves out the first one's compiling."""
    seconds = []
    for camera in itertools.islice(itertools.cycle(cameras), max(len(cameras), MIN_TIMED_FRAMES)):
        start = time.perf_counter()
        if draw(gaussians, camera).is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return 1 / statistics.median(seconds)
