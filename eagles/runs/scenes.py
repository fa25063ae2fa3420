"""The scene that a run trains on: loading it, splitting it, and knowing it again."""

import math
import shutil
import time
from dataclasses import dataclass

import torch
from msgspec import structs

from eagles.capture import load_scene
from eagles.capture.fingerprints import (
    SAME_VIEW,
    SceneFingerprints,
    difference,
    fingerprints_of,
    read_fingerprints,
)
from eagles.capture.poses.unposed import has_new_photos
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.files import replacing, write_whole
from eagles.files.marks import DEMO_MARK
from eagles.files.text import path_from
from eagles.model.scene import Scene
from eagles.runs.checking import take_checked_poses
from eagles.runs.folder import RunFolder, run_of
from eagles.runs.subject import subject_to_train
from eagles.runs.warm_start import WarmStart, holding_out
from eagles.training.config import Config
from eagles.training.measures import Measures


@dataclass(frozen=True, eq=False)
class Prepared:
    scene: Scene
    fingerprints: SceneFingerprints
    decoding_seconds: float  # spent on the photos, in taking their fingerprints and finding their subject
    start: WarmStart | None  # if the run has yet to begin from one


def prepare(
    run: RunFolder, config: Config, given: Scene | None, is_begun: bool, device: torch.device
) -> Prepared:
    """A run that has begun needs its `start_from` no longer: its fingerprints hold the split."""
    earlier, start = read_fingerprints(run.fingerprints_file) if is_begun else None, None
    if config.start_from and not earlier:
        start = WarmStart.of(path_from(config.start_from))
        _reuse_poses(run_of(path_from(config.start_from)), run, config.data)
    if config.data and not (is_begun or given):
        take_checked_poses(path_from(config.data), run, config.holdout)
    scene, history = given or scene_of(run, config), SceneFingerprints({}, {})
    if start:
        scene = start.split(scene)
        history = SceneFingerprints({}, {}, start.may_be_trained_on(scene), start.trained_thumbnails)
    elif config.start_from and earlier:
        scene, history = holding_out(scene, set(earlier.held_out)), earlier
    began = time.monotonic()
    training, held_out = map(fingerprints_of, (scene.training_views, scene.held_out_views))
    fingerprints = structs.replace(history, training=training, held_out=held_out)
    if config.subject:
        scene = subject_to_train(run, scene, config.seed, device, is_begun)
    return Prepared(scene, fingerprints, time.monotonic() - began, start)


def as_prepared(run: RunFolder, config: Config, device: torch.device) -> Scene:
    """The scene that another process has prepared, without decoding all its photos."""
    scene = scene_of(run, config)
    if fingerprints := read_fingerprints(run.fingerprints_file):
        scene = holding_out(scene, set(fingerprints.held_out))
    return subject_to_train(run, scene, config.seed, device, is_begun=True) if config.subject else scene


def scene_of(run: RunFolder, config: Config) -> Scene:
    if config.data is None and not (run.workspace / "sparse" / "0" / "points3D.txt").exists():
        write_whole(run.workspace / DEMO_MARK, b"")
        write_demo(run.workspace)
    data = path_from(config.data) if config.data else run.workspace
    return load_scene(data, config.holdout, config.max_width, run.workspace)


def _reuse_poses(source: RunFolder | None, run: RunFolder, data: str | None) -> None:
    """Those that an earlier run found for the very same input."""
    if source is None or source.read_config().get("data") != data or run.workspace.exists():
        return
    if source.workspace.is_dir() and not (data and has_new_photos(path_from(data), source.workspace)):
        with replacing(run.workspace) as scratch:
            shutil.copytree(source.workspace, scratch)


def check_same_scene(run: RunFolder, now: Prepared, measures: Measures | None) -> None:
    """`measures` are the checkpoint's. They stand in for the fingerprints of a run that has none."""
    if then := read_fingerprints(run.fingerprints_file):
        change = difference(then.training, now.fingerprints.training)
    else:
        change = _change_in(measures, Measures.of(now.scene)) if measures else None
    if change:
        raise EaglesError(
            f"{run.path} was started on {change}; give --data the scene as it was, or give another --out"
        )


def _change_in(then: Measures, now: Measures) -> str | None:
    if (then.split, then.pixels) != (now.split, now.pixels):
        return "other photos"
    before, after = ((*each.contraction.centre, each.contraction.radius, each.extent) for each in (then, now))
    return "other cameras" if math.dist(before, after) > SAME_VIEW * then.extent else None
