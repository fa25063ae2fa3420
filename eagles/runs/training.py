"""A whole run: from a config to a folder with a scene, its scores, a checkpoint and logs."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from filelock import FileLock, Timeout
from msgspec import structs

from eagles import codec
from eagles.capture.fingerprints import write_fingerprints
from eagles.errors import EaglesError, StoppedError, if_memory_runs_out
from eagles.evaluation.measurement import SCORES
from eagles.evaluation.scores import mean_scores, score_each_view
from eagles.files import remove_abandoned, write_whole
from eagles.model.latents import Decoder, LatentGaussians
from eagles.model.scene import Scene
from eagles.raster import backend_name
from eagles.runs.block_files import BlockFiles
from eagles.runs.blocks import Blocks
from eagles.runs.checking import review_of
from eagles.runs.folder import GIVEN_SCENE, RunFolder
from eagles.runs.held_out import keep_held_out
from eagles.runs.live import LiveView
from eagles.runs.metrics import readable_metrics
from eagles.runs.planning import refuse_if_taken
from eagles.runs.progress import Progress
from eagles.runs.ranks import ALONE, Ranks
from eagles.runs.scenes import Prepared, as_prepared, check_same_scene, prepare
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.blocks.division import blocks_for, pieces_of
from eagles.training.blocks.plan import coarse_recipe, round_ends
from eagles.training.checkpoint import load_checkpoint, save_checkpoint
from eagles.training.config import Config, write_config
from eagles.training.extensions import LossTerm, Strategy
from eagles.training.loop import train
from eagles.training.measures import Measures
from eagles.training.precompiling import precompile
from eagles.training.recipe import Recipe
from eagles.training.size_limit import encoded
from eagles.training.start import initial_state
from eagles.training.state import State

log = logging.getLogger(__name__)

WALK_STEPS = 1.4  # times the preset's, at most
CHECKPOINT_SECONDS = 40
SUMMARY = {"psnr", "ssim", "bytes", "gaussians", "photos", "train_seconds"}

# Entered while steps are taken. Once what it gives is not empty, the run saves and stops.
StopRequests = Callable[[], AbstractContextManager[Sequence[object]]]


@dataclass(eq=False)
class _Session:
    """From a process's first step to its last."""

    scene: Scene
    progress: Progress
    live: LiveView | None
    stops: Sequence[object]
    earlier_seconds: float
    _began: float = field(default_factory=time.monotonic)

    def seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self._began - (self.live.seconds if self.live else 0)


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
    ranks: Ranks = ALONE
    may_add_steps: bool = False  # for a walk or a large place
    stop_requests: StopRequests = lambda: nullcontext(())
    unsaved_options: Sequence[str] = ()  # to add to the command that resumes the run

    def train(self, resume: bool) -> dict[str, Any]:
        """Starts, continues or reports the run, and returns its metrics."""
        metrics = self._metrics(resume)
        self.ranks.from_leader(None)  # lets the others go
        return metrics

    def _metrics(self, resume: bool) -> dict[str, Any]:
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
                trainer = self if run.config_file.exists() or state else self._fitted_to(prepared.scene)
                return trainer._train(state or trainer._initial_state(prepared), prepared)
            if has_moved:
                write_config(run.config_file, self.config)
            if state and self._blocks > 1:
                state.seconds = (
                    BlockFiles(run.blocks, self.device).read_seconds() if run.blocks.exists() else 0
                )
            metrics = readable_metrics(run)
            return metrics if metrics.keys() >= SUMMARY else self._score(state, prepared.scene)

    def _check_python_parts(self, is_trained: bool) -> None:
        """A config names what was given from Python, but cannot hold it."""
        lacking = [] if is_trained or self.losses or self.strategies else list(self.config.extensions)
        lacking += [GIVEN_SCENE] if self.config.data == GIVEN_SCENE and self.scene is None else []
        if lacking:
            raise EaglesError(f"this run needs {' and '.join(lacking)}; call eagles.fit_run as before")

    @property
    def _blocks(self) -> int:
        return self.config.blocks or 1

    def _pieces(self, scene: Scene, measures: Measures) -> int:
        return min(pieces_of(scene, measures), self._blocks)

    def _fitted_to(self, scene: Scene) -> Self:
        """With the blocks and steps that were left to the scene. config.toml then has them."""
        measures, recipe, photos = Measures.of(scene), self.config.recipe, len(scene.training_views)
        blocks = self.config.blocks or blocks_for(scene, measures, recipe, self.device)
        if blocks > photos:
            raise EaglesError(f"each block needs a training photo; lower --blocks to {photos}")
        if blocks > 1 and self.run.blocks.exists():
            raise EaglesError(f"{self.run.blocks} is in the way; move it, or give another --out")
        walk = min(measures.spread(recipe.rates.in_view), WALK_STEPS)
        ground = max(min(pieces_of(scene, measures), blocks), walk)
        steps = round(recipe.steps * ground) if self.may_add_steps else recipe.steps
        recorded = blocks if blocks > 1 else self.config.blocks
        config = structs.replace(self.config, blocks=recorded, recipe=structs.replace(recipe, steps=steps))
        return replace(self, config=config)

    def _initial_state(self, prepared: Prepared) -> State:
        gaussians = prepared.start.gaussians_for(prepared.scene, self.device) if prepared.start else None
        recipe = self.config.recipe
        if self._blocks > 1 and gaussians is None:
            measures = Measures.of(prepared.scene)
            recipe = coarse_recipe(recipe, measures, self._pieces(prepared.scene, measures))
        return initial_state(prepared.scene, recipe, self.config.seed, self.device, gaussians)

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
            views += f" in {self._blocks} blocks" if self._blocks > 1 else ""
            log.info(f"Training {run.path} on {views}, with {config.preset} on {backend_name(self.device)}")
            if self._blocks > 1:
                self.ranks.from_leader((run, config))
            elif self.ranks.count > 1:
                log.warning("One block needs only one rank; give --blocks for the others to take part")
            if state.step and not run.blocks.exists():
                log.info(f"Resuming after step {state.step}")
            if state.step == config.recipe.steps:
                write_whole(run.scene_file, encoded(state))
            precompile(scene, config.recipe, self.device)
            shown = (
                config.recipe.for_warm_start(len(scene.training_views))
                if state.is_warm_start
                else config.recipe
            )
            with (
                closing(Progress(run.logs, scene, shown, state.step + 1)) as progress,
                self.stop_requests() as stops,
            ):
                session = _Session(scene, progress, live, stops, state.seconds)
                if self._blocks > 1:
                    state = self._train_blocks(state, session)
                else:
                    self._take_steps(state, config.recipe, config.recipe.steps, session)
            metrics = self._score(state, scene)
            if live:
                live.finish(
                    state.model if self._blocks == 1 else cache(partial(_model_of, run, self.device)), metrics
                )
            return metrics

    def _take_steps(self, state: State, recipe: Recipe, until: int, session: _Session) -> None:
        run, progress, saved = self.run, session.progress, time.monotonic()
        for step in train(
            state, session.scene, recipe, losses=self.losses, strategies=self.strategies, until=until
        ):
            progress.show(state)
            if session.live:
                session.live.show(state.model, progress.done, progress.status)
            if step == recipe.steps:
                write_whole(run.scene_file, encoded(state))
            state.seconds, now = session.seconds(), time.monotonic()
            if session.stops or step == until or now - saved >= CHECKPOINT_SECONDS:
                save_checkpoint(run.checkpoint_file, state)
                saved = now
            if session.stops:
                self._stop(f"after step {step}")

    def _train_blocks(self, coarse: State, session: _Session) -> State:
        """Writes the scene, and returns a state with the run's totals."""
        run, scene, recipe, progress = self.run, session.scene, self.config.recipe, session.progress

        def watch(state: State, done: float, status: str) -> None:
            progress.advance(round(done * recipe.steps), status)
            if session.live:
                session.live.show(lambda: with_borrowed(state).model(), progress.done, status)

        blocks = Blocks(
            run, scene, recipe, self.device, self.ranks, session.stops, CHECKPOINT_SECONDS,
            self.losses, self.strategies, watch,
        )  # fmt: skip
        pieces = self._pieces(scene, coarse.measures)
        ends = round_ends(recipe, pieces, coarse.is_warm_start)
        if coarse.step < (until := int(ends[0] * recipe.steps)) or not blocks.files.plan_file.exists():
            shutil.rmtree(run.blocks, ignore_errors=True)
            self._take_steps(coarse, coarse_recipe(recipe, coarse.measures, pieces), until, session)
            if not until:
                save_checkpoint(run.checkpoint_file, coarse)
            blocks.divide(coarse, self._blocks, pieces, ends)
        else:
            log.info("Resuming the blocks")
            session.earlier_seconds = blocks.files.read_seconds()
        coarse.replace(vars(coarse.with_rows(torch.arange(1))))  # which frees the rest
        if not (states := blocks.lead(session.seconds)):
            self._stop("between steps")
        write_whole(run.scene_file, encoded(*states))
        progress.advance(recipe.steps, progress.status)
        blocks.files.write(blocks.files.seconds_file, session.seconds())
        late_steps = coarse.late_steps + sum(each.late_steps for each in states)
        return replace(coarse, seconds=session.seconds(), late_steps=late_steps)

    def _stop(self, when: str) -> NoReturn:
        self.ranks.from_leader(None)
        command = " ".join([self.run.resume_command, *self.unsaved_options])
        raise StoppedError(f"stopped {when}; continue with: {command}")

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


def follow(ranks: Ranks, device: torch.device, stop_requests: StopRequests) -> None:
    """Trains the blocks that the leader's `Trainer` hands out."""
    logging.getLogger("eagles").setLevel(logging.ERROR)
    with stop_requests() as stops:
        if not (task := ranks.from_leader(None)):
            return
        run, config = task
        scene = as_prepared(run, config, device)
        precompile(scene, config.recipe, device)
        Blocks(run, scene, config.recipe, device, ranks, stops, CHECKPOINT_SECONDS).follow()


def _model_of(run: RunFolder, device: torch.device) -> LatentGaussians:
    gaussians = codec.load(run.scene_file).gaussians.to(device)
    decoder = Decoder.identity(gaussians.attributes.shape[1], device)
    return LatentGaussians(gaussians.attributes, decoder, gaussians.antialiased)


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
