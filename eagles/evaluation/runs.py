"""From run folders to the rows of a table. Torch is imported only if something has to be drawn."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eagles.errors import EaglesError
from eagles.evaluation.record import (
    MISMATCH,
    SCORES,
    Measurement,
    digest,
    keep,
    kept_measurement,
    number,
    photos_of,
    readable_metrics,
    run_of,
)
from eagles.evaluation.tables import Row
from eagles.evaluation.weights import find_vgg
from eagles.run_folder import RUNS, RunFolder

if TYPE_CHECKING:
    from eagles.evaluation.lpips import Lpips

log = logging.getLogger(__name__)


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Runs and splat files as they are, and for any other folder the runs under it. Each comes once."""
    found: dict[Path, Path] = {}
    for path in paths or [RUNS]:
        under = list(_runs_under(path))
        if not under:
            raise EaglesError(f"there is no run at {path}; name one, or make one with `eagles train`")
        for run in under:
            found.setdefault(run.resolve(), run)
    return list(found.values())


def _runs_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield run.path if (run := run_of(path)) else path
    seen = set()
    for name, subfolders, _ in os.walk(path, followlinks=True):
        run = RunFolder(Path(name))
        if run.path.resolve() in seen:
            subfolders.clear()
        elif os.path.lexists(run.config_file) or os.path.lexists(run.scene_file):
            subfolders.clear()
            yield run.path
        seen.add(run.path.resolve())
        subfolders[:] = sorted(folder for folder in subfolders if not folder.startswith("."))


@dataclass
class Evaluator:
    data: Path | None = None  # instead of each run's own photos
    holdout: int | None = None  # for splat files; a run has its own
    lpips: bool = True
    vgg: Path | None = None
    device: str | None = None
    again: bool = False  # ignore kept scores

    def rows(self, paths: Sequence[Path]) -> list[Row]:
        """One a path, with its `problem` if it cannot be scored. Fails only if none can."""
        rows = []
        for name, path in zip(_short_names(paths), paths):
            try:
                rows.append(self._row(name, path))
            except (EaglesError, OSError) as error:
                rows.append(Row(name, path, problem=str(error)))
        problems = [row.problem for row in rows if row.problem]
        if len(problems) == len(rows):
            raise EaglesError(problems[0])
        for problem in problems:
            log.warning(f"Not scored: {problem}")
        return rows

    def _row(self, name: str, path: Path) -> Row:
        run = run_of(path)
        file = RunFolder(path).scene_file if path.is_dir() else path
        if not file.exists():
            raise EaglesError(f"{path} is unfinished; continue with: {RunFolder(path).resume_command}")
        metrics = readable_metrics(run)
        sha256, size = digest(file), file.stat().st_size
        kept = kept_measurement(metrics)
        # Until `eval` has seen a run, only the size ties training's figures to the file.
        is_described = kept.sha256 == sha256 if kept else metrics.get("bytes") == size
        known = metrics if is_described else {}
        if not is_described or (kept and self._are_other_photos(run, kept.data)):
            kept = None
        earlier, kept = kept, None if self.again else kept

        measurement = kept
        if measurement is None or not self._is_enough(measurement):
            measurement = self._measure(path, sha256, kept, has_scores=number(known, "psnr") is not None)
            measurement = measurement.with_lpips_of(earlier)
        only_training_has_scores = not measurement.views and number(known, "psnr") is not None
        if not only_training_has_scores:
            if run and measurement is not kept and not self._are_other_photos(run, measurement.data):
                keep(run, measurement)
            known = {score: measurement.mean(score) for score in SCORES}
        if number(known, "psnr") is None:
            log.warning(f"{name} has no held-out photos to be scored on")
        elif self.data and known["psnr"] < MISMATCH:
            log.warning(f"{name} does not look like {self.data}: is it another scene, or moved or turned?")
        figures: dict[str, Any] = {score: number(known, score) for score in SCORES}
        figures |= {"mb": size / 1e6, "gaussians": measurement.gaussians, "fps": measurement.fps}
        figures["train_seconds"] = number(metrics, "train_seconds")
        return Row(name, path, figures, measurement)

    def _are_other_photos(self, run: RunFolder | None, last_used: str | None) -> bool:
        """`data` stands for a run's own photos only once those are gone."""
        if run is None or self.data is None:
            return False
        own = photos_of(run)
        return str(self.data.resolve()) != (str(own.resolve()) if own.exists() else last_used)

    def _is_enough(self, kept: Measurement) -> bool:
        return self.device in (None, kept.device) and not (kept.lacks_lpips and self._vgg_file)

    def _measure(self, path: Path, sha256: str, kept: Measurement | None, has_scores: bool) -> Measurement:
        from eagles.evaluation.measure import frames_a_second, score_each
        from eagles.evaluation.photos import load_capture
        from eagles.formats import load_splats
        from eagles.raster import choose_device

        device = choose_device(self.device)
        splats = load_splats(path)
        gaussians = splats.gaussians.to(device)
        cameras = list(splats.staging.cameras.values())
        data = self.data or (Path(kept.data) if kept and kept.data else None)
        scores = kept.views if kept else {}
        if kept is None or (kept.lacks_lpips and self._vgg_file):
            try:
                views = load_capture(path, splats.staging, data, self.holdout).held_out_views
            except EaglesError as error:
                if self.data or self.holdout is not None or self.again or not has_scores:
                    raise
                log.warning(f"Showing the scores from before: {error}")
            else:
                scores = score_each(gaussians, views, self._network if views else None, path.name)
                cameras = [view.camera for view in views] or cameras
        if not cameras:
            raise EaglesError(f"{path} has no held-out views; use a --holdout above 0")
        fps = frames_a_second(gaussians, cameras)
        source = str(data.resolve()) if data else None
        return Measurement(sha256, source, device.type, len(gaussians), fps, scores)

    @cached_property
    def _vgg_file(self) -> Path | None:
        try:
            return find_vgg(self.vgg) if self.lpips else None
        except EaglesError as error:
            log.warning(f"No LPIPS: {error}")
            return None

    @cached_property
    def _network(self) -> "Lpips | None":
        from eagles.evaluation.lpips import Lpips
        from eagles.raster import choose_device

        device = choose_device(self.device)
        try:
            return Lpips(self._vgg_file, device) if self._vgg_file else None
        except EaglesError as error:
            log.warning(f"No LPIPS: {error}")
            return None


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Each path from where they part ways."""
    whole = [Path(os.path.normpath(path.absolute())) for path in paths]
    shared = set.intersection(*(set(path.parents) for path in whole))
    return [Path(*path.parts[len(shared) :]).as_posix() for path in whole]
