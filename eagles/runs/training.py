"""A whole run: from a config to a folder with a scene, its scores, a checkpoint and logs."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from eagles import codec
from eagles.capture.fingerprints import write_fingerprints
from eagles.errors import EaglesError, StoppedError, if_memory_runs_out
from eagles.evaluation.measurement import SCORES
from eagles.evaluation.scores import mean_scores, score_each_view
from eagles.files import remove_abandoned, write_whole
from eagles.model.scene import Scene
from eagles.raster import backend_name
from eagles.runs.checking import review_of
from eagles.runs.folder import GIVEN_SCENE, RunFolder
from eagles.runs.held_out import keep_held_out
from eagles.runs.live import LiveView
from eagles.runs.metrics import readable_metrics
from eagles.runs.planning import refuse_if_taken
from eagles.runs.progress import Progress
from eagles.runs.scenes import Prepared, check_same_scene, prepare
from eagles.training.checkpoint import load_checkpoint, save_checkpoint
from eagles.training.config import Config, write_config
from eagles.training.extensions import LossTerm, Strategy
from eagles.training.loop import train
from eagles.training.precompiling import precompile
from eagles.training.size_limit import encoded
from eagles.training.start import initial_state
from eagles.training.state import State

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 40
SUMMARY = {"psnr", "ssim", "bytes", "gaussians", "photos", "train_seconds"}

# Entered while steps are taken. Once what it gives is not empty, the run saves and stops.
StopRequests = Callable[[], AbstractContextManager[Sequence[object]]]


@dataclass(frozen=True, eq=False)
class Trainer:
    """The one owner of a run's folder and config. What it calls is handed only what it needs of them."""

    run: RunFolder
    config: Config
    device: torch.device
    scene: Scene | None = None  # if it is given, and not loaded
    losses: Sequence[LossTerm] = ()
    strategies: Sequence[Strategy] = ()
    view_at: tuple[str, int] | None = None  # a host and port for the live view
    stop_requests: StopRequests = lambda: nullcontext(())
    unsaved_options: Sequence[str] = ()  # to add to the command that resumes the run

    def train(self, resume: bool) -> dict[str, Any]:
        """Starts, continues or reports the run, and returns its metrics."""
        run, is_trained = self.run, _is_whole(self.run.scene_file)
        has_moved = run.config_file.exists() and run.read_config().get("data") != self.config.data
        if (
            is_trained
            and not (has_moved or self.scene)
            and (metrics := readable_metrics(run)).keys() >= SUMMARY
        ):
            log.info(f"{run.path} is already finished")
            return metrics
        advice = "free some and add --resume, or train anew with a lower --max-gaussians or --max-width"
        with _claimed(run), if_memory_runs_out(advice):
            if not resume:
                refuse_if_taken(run)
            self._check_python_parts(is_trained)
            has_checkpoint = run.checkpoint_file.exists()
            state = load_checkpoint(run.checkpoint_file, self.device).state() if has_checkpoint else None
            prepared = prepare(run, self.config, self.scene, has_checkpoint or is_trained, self.device)
            if has_checkpoint or is_trained:
                check_same_scene(run, prepared, state.measures if state else None)
            if prepared.scene.is_posed_here and not (has_checkpoint or is_trained or self.scene):
                for line in review_of(prepared.scene, run).lines(most_places=3):
                    log.info("%s", line)
            if not is_trained:
                return self._train(state or self._initial_state(prepared), prepared)
            if has_moved:
                write_config(run.config_file, self.config)
            metrics = readable_metrics(run)
            return metrics if metrics.keys() >= SUMMARY else self._score(state, prepared.scene)

    def _check_python_parts(self, is_trained: bool) -> None:
        """A config names what was given from Python, but cannot hold it."""
        lacking = [] if is_trained or self.losses or self.strategies else list(self.config.extensions)
        lacking += [GIVEN_SCENE] if self.config.data == GIVEN_SCENE and self.scene is None else []
        if lacking:
            raise EaglesError(f"this run needs {' and '.join(lacking)}; call eagles.fit_run as before")

    def _initial_state(self, prepared: Prepared) -> State:
        gaussians = prepared.start.gaussians_for(prepared.scene, self.device) if prepared.start else None
        return initial_state(prepared.scene, self.config.recipe, self.config.seed, self.device, gaussians)

    def _train(self, state: State, prepared: Prepared) -> dict[str, Any]:
        run, config, scene = self.run, self.config, prepared.scene
        state.seconds += prepared.decoding_seconds  # the photos are kept, so that was part of training
        state.metadata = scene.metadata()
        with ExitStack() as stack:
            live = None
            if self.view_at:
                live = stack.enter_context(LiveView(run, scene, state.gaussians(), *self.view_at))
                log.info(f"Watch at {live.url}")
            if self.scene:
                keep_held_out(run, scene)
            write_fingerprints(run.fingerprints_file, prepared.fingerprints)
            write_config(run.config_file, config)
            views = f"{len(scene.training_views)} photos ({len(scene.held_out_views)} more held out)"
            log.info(f"Training {run.path} on {views}, with {config.preset} on {backend_name(self.device)}")
            if state.step:
                log.info(f"Resuming after step {state.step}")
            if state.step == config.recipe.steps:
                write_whole(run.scene_file, encoded(state))
            precompile(scene, config.recipe, self.device)
            self._supervise(state, scene, live)
            metrics = self._score(state, scene)
            if live:
                live.finish(state.model, metrics)
            return metrics

    def _supervise(self, state: State, scene: Scene, live: LiveView | None) -> None:
        run, recipe, seconds_before = self.run, self.config.recipe, state.seconds
        shown = recipe.for_warm_start(len(scene.training_views)) if state.is_warm_start else recipe
        progress = Progress(run.logs, scene, shown, state.step + 1)
        began = saved = time.monotonic()
        with closing(progress), self.stop_requests() as stops:
            for step in train(state, scene, recipe, losses=self.losses, strategies=self.strategies):
                progress.show(state)
                if live:
                    live.show(state.model, progress.done, progress.status)
                if step == recipe.steps:
                    write_whole(run.scene_file, encoded(state))
                now = time.monotonic()
                state.seconds = seconds_before + now - began - (live.seconds if live else 0)
                if stops or step == recipe.steps or now - saved >= CHECKPOINT_SECONDS:
                    save_checkpoint(run.checkpoint_file, state)
                    saved = now
                if stops:
                    command = " ".join([run.resume_command, *self.unsaved_options])
                    raise StoppedError(f"stopped after step {step}; continue with: {command}")

    def _score(self, state: State | None, scene: Scene) -> dict[str, Any]:
        gaussians = codec.load(self.run.scene_file).gaussians
        views = score_each_view(gaussians.to(self.device), scene.held_out_views)
        metrics = {
            **{name: mean_scores(list(views.values())).get(name) for name in SCORES if name != "lpips"},
            "bytes": self.run.scene_file.stat().st_size,
            "gaussians": len(gaussians),
            "photos": len(scene.training_views) + len(scene.held_out_views),
            "steps": self.config.recipe.steps,
            "train_seconds": round(state.seconds, 2) if state else None,
            "late_steps": state.late_steps if state else None,
            "device": self.device.type,
            "backend": backend_name(self.device),
            "views": views,
        }
        self.run.write_metrics(metrics)
        return metrics


def _is_whole(scene_file: Path) -> bool:
    try:
        codec.load_latents(scene_file)
    except (EaglesError, FileNotFoundError):
        return False
    return True


@contextmanager
def _claimed(run: RunFolder) -> Iterator[None]:
    """Keeps a second process out, and leaves no empty folder behind a failure."""
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise EaglesError(
            f"another process is training {run.path}; wait for it, or give another --out"
        ) from error
    try:
        remove_abandoned(run.path, of=run.checkpoint_file.name)
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            run.path.rmdir()
