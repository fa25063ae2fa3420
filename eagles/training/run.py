"""A whole run: from a config to a folder with a scene, its scores, a checkpoint and logs."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from filelock import FileLock, Timeout
from numba.core.event import install_listener

from eagles import codec
from eagles.capture import load_scene
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.evaluation.record import readable_metrics
from eagles.evaluation.scores import score_views
from eagles.model.scene import Scene
from eagles.raster import choose_device
from eagles.run_folder import RunFolder
from eagles.training.checkpoint import load_checkpoint, save_checkpoint
from eagles.training.config import Config, new_run, refuse_if_taken, write_config
from eagles.training.loop import train
from eagles.training.progress import CompileClock, Progress
from eagles.training.recipe import Recipe
from eagles.training.start import initial_state
from eagles.training.state import State

if TYPE_CHECKING:
    from eagles.viewer.live import LiveView

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 45
SUMMARY = {"psnr", "ssim", "bytes", "gaussians", "photos", "train_seconds"}


def carry_out(
    run: RunFolder | None,
    config: Config,
    device_name: str | None,
    resume: bool,
    view_at: tuple[str, int] | None = None,
) -> tuple[RunFolder, dict[str, Any]]:
    """Starts, continues or reports the run, and returns its folder and metrics."""
    if run is not None and run.scene_file.exists() and (metrics := readable_metrics(run)).keys() >= SUMMARY:
        log.info(f"{run.path} is already finished")
        return run, metrics
    device = choose_device(device_name)
    run = run or new_run(config)
    with _claimed(run), ExitStack() as stack:
        if not resume:
            refuse_if_taken(run)
        state = load_checkpoint(run.checkpoint_file, device) if run.checkpoint_file.exists() else None
        scene = _load(run, config)
        if state is None:
            state = initial_state(scene, config.recipe, config.seed, device)
        else:
            log.info(f"Resuming after step {state.step}")
        steps = train(state, scene, config.recipe)
        live = stack.enter_context(closing(_live_view(scene, state, *view_at))) if view_at else None
        write_config(run.config_file, config)
        views = f"{len(scene.training_views)} photos ({len(scene.held_out_views)} more held out)"
        log.info(f"Training {run.path} on {views}, with {config.preset} on {device.type}")
        try:
            _supervise(steps, run, state, scene, config.recipe, live)
        except (MemoryError, torch.OutOfMemoryError) as error:
            raise EaglesError(
                f"memory ran out with {len(state):,} Gaussians; train again with a lower --max-gaussians or --max-width"
            ) from error
        return run, _finish(run, state, scene, device)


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
        for abandoned in run.path.glob(f".partial-*-{run.checkpoint_file.name}"):
            abandoned.unlink()
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            run.path.rmdir()


def _load(run: RunFolder, config: Config) -> Scene:
    if config.data is None:
        write_demo(run.workspace)
    data = Path(config.data) if config.data else run.workspace
    return load_scene(data, config.holdout, config.max_width, run.workspace)


def _live_view(scene: Scene, state: State, host: str, port: int) -> "LiveView":
    from eagles.viewer.live import LiveView  # viser is slow to import

    live = LiveView(scene, state.gaussians(), host, port)
    log.info(f"Watch at {live.url}")
    return live


def _supervise(
    steps: Iterator[int], run: RunFolder, state: State, scene: Scene, recipe: Recipe, live: "LiveView | None"
) -> None:
    compiling, seconds_before = CompileClock(), state.seconds
    progress = Progress(run.logs, scene, recipe, state.step + 1)
    began = saved = time.monotonic()
    with closing(progress), install_listener("numba:compile", compiling), _deferred_signals() as signals:
        for step in steps:
            progress.show(state)
            if live:
                live.show(state.model, progress.done, progress.status)
            if step == recipe.steps:
                codec.save(run.scene_file, state.model(), scene.staging())
            now = time.monotonic()
            state.seconds = seconds_before + now - began - compiling.seconds - (live.seconds if live else 0)
            if signals or step == recipe.steps or now - saved >= CHECKPOINT_SECONDS:
                save_checkpoint(run.checkpoint_file, state)
                saved = now
            if signals:
                raise EaglesError(
                    f"stopped after step {step}; continue with `eagles train --resume --out {run.path}`"
                )


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM, so that a step is never cut in half. A second one stops at once."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _finish(run: RunFolder, state: State, scene: Scene, device: torch.device) -> dict[str, Any]:
    if not run.scene_file.exists():
        codec.save(run.scene_file, state.model(), scene.staging())
    gaussians = codec.load(run.scene_file).gaussians
    scores = score_views(gaussians.to(device), scene.held_out_views)
    metrics = {
        "psnr": scores.get("psnr"),
        "ssim": scores.get("ssim"),
        "bytes": run.scene_file.stat().st_size,
        "gaussians": len(gaussians),
        "photos": len(scene.training_views) + len(scene.held_out_views),
        "steps": state.step,
        "train_seconds": round(state.seconds, 2),
        "device": device.type,
    }
    run.write_metrics(metrics)
    return metrics
