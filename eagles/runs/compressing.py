"""From a splat file, and perhaps its photos, to an .eagles file and its scores."""

import logging
import math
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from eagles import codec
from eagles.compression.cameras import CHOSEN
from eagles.compression.parts import tuned_in_parts
from eagles.compression.renders import RenderedScene
from eagles.compression.tuning import Compression, pruning_step, recipe_for, starting_state, suited_to
from eagles.errors import EaglesError, if_memory_runs_out
from eagles.evaluation.measurement import MISMATCH
from eagles.evaluation.scores import score_views
from eagles.files import write_whole
from eagles.files.outputs import check_output
from eagles.model.gaussians import Gaussians, Splats
from eagles.model.scene import Scene
from eagles.raster import choose_device
from eagles.rendering.framing import USUAL_UP
from eagles.runs.folder import inputs_of, run_of, splat_file
from eagles.runs.loading import load_with_cameras
from eagles.runs.photos import load_capture, may_be_trained_on
from eagles.runs.progress import Bar
from eagles.training.loop import train
from eagles.training.recipe import Recipe
from eagles.training.size_limit import encoded

log = logging.getLogger(__name__)

FEWEST_STEPS = 30
CHECKED_PHOTOS = 4
# dB between pictures just before and just after pruning. Photos have errors of their own, which hide more.
KEPT_PSNR, KEPT_PSNR_WITH_PHOTOS = 48.0, 38.0


@dataclass(frozen=True)
class Outcome:
    counts: tuple[int, int]  # of Gaussians, before and after
    scores: tuple[dict[str, float], dict[str, float]]  # on held-out photos; empty if there are none
    fidelity: float | None  # without photos: dB against the original, from views that were not tuned on
    may_be_trained_on: bool = False  # whether the original may have seen those photos


def compress_file(
    ckpt: Path,
    out: Path,
    data: Path | None = None,
    max_mb: float | None = None,
    holdout: int | None = None,
    steps: int | None = None,
    device_name: str | None = None,
    overwrite: bool = False,
) -> Outcome:
    source = splat_file(ckpt)
    if out.suffix.lower() != ".eagles" or out.is_dir():
        raise EaglesError(f"compress writes one .eagles file, which {out} cannot be; choose another --out")
    check_output(out, overwrite, inputs_of(ckpt, data))
    if run_of(out):
        raise EaglesError(f"{out} belongs to a run; choose another --out")
    if steps is not None and steps < FEWEST_STEPS:
        raise EaglesError(f"{steps} steps are too few to tune with; give at least {FEWEST_STEPS}")
    if max_mb is not None and not 0 < max_mb < math.inf:
        raise EaglesError(f"no file takes {max_mb} MB; give a positive --max-mb")
    device, splats = choose_device(device_name), load_with_cameras(ckpt)[0]
    splats = replace(splats, gaussians=splats.gaussians.to(device))
    recipe = recipe_for(data is not None, steps, max_mb)
    with if_memory_runs_out(f"take a part of {ckpt} with `eagles export --crop`"):
        if data is None:
            return _without_photos(splats, source, recipe, out)
        scene = load_capture(ckpt, splats.staging, data, holdout)
        if steps is None:  # enough to see every photo before pruning
            stretch = math.ceil((len(scene.training_views) + 2) / pruning_step(recipe))
            recipe = recipe_for(True, recipe.steps * stretch, max_mb)
        outcome = _with_photos(splats.gaussians, scene, recipe, out)
        return replace(outcome, may_be_trained_on=may_be_trained_on(splats.staging, scene, holdout))


def _without_photos(splats: Splats, source: Path, recipe: Recipe, out: Path) -> Outcome:
    log.info(f"Choosing views of the {len(splats.gaussians):,} Gaussians to tune against")
    if splats.staging.up and splats.staging.up != tuple(USUAL_UP):
        log.warning(f"{out} cannot say which way is up, as {source} does; `export --up auto` turns it first")
    scene = RenderedScene.of(splats, recipe.steps)
    kept_psnr = KEPT_PSNR if pruning_step(recipe) >= 2 * CHOSEN else None
    result = _write_tuned(splats.gaussians, scene, recipe, kept_psnr, out)
    if source.suffix.lower() == ".eagles" and out.stat().st_size >= source.stat().st_size:
        log.warning(f"{source} is already smaller, so it is copied as it is; give a --max-mb to shrink it")
        write_whole(out, source.read_bytes())
        result = splats.gaussians
    return Outcome((len(splats.gaussians), len(result)), ({}, {}), scene.fidelity(result))


def _with_photos(original: Gaussians, scene: Scene, recipe: Recipe, out: Path) -> Outcome:
    views = scene.training_views
    match = score_views(original, views[:: len(views) // CHECKED_PHOTOS + 1]).get("psnr", math.inf)
    if match < MISMATCH:
        raise EaglesError(
            f"the file scores only {match:.1f} dB on these photos, so it is of another scene or was moved; "
            "give the --data that it was trained on, or none"
        )
    log.info(f"Tuning on {len(views)} photos ({len(scene.held_out_views)} more held out)")
    kept_psnr = KEPT_PSNR_WITH_PHOTOS if pruning_step(recipe) >= len(views) + 2 else None
    result = _write_tuned(original, scene, recipe, kept_psnr, out)
    before, after = (score_views(each, scene.held_out_views) for each in (original, result))
    return Outcome((len(original), len(result)), (before, after), None)


def _write_tuned(
    original: Gaussians, scene: Scene, recipe: Recipe, kept_psnr: float | None, out: Path
) -> Gaussians:
    """Returns what the file decodes to."""
    write_whole(out, tuned_in_parts(original, scene, recipe, partial(_tuned, kept_psnr=kept_psnr)))
    return codec.load(out).gaussians.to(original.attributes.device)


def _tuned(original: Gaussians, scene: Scene, recipe: Recipe, kept_psnr: float | None) -> bytes:
    recipe = suited_to(original, recipe)
    state = starting_state(original, scene, recipe)
    with closing(Bar(recipe, state.step + 1)) as bar:
        for _ in train(state, scene, recipe, strategies=[Compression(kept_psnr)]):
            bar.show(state)
    return encoded(state)
