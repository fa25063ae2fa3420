"""What `import eagles` offers, as its `__all__` lists it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

from eagles import codec
from eagles.capture import load_scene, save_scene  # noqa: F401
from eagles.capture.defaults import HOLDOUT, MAX_WIDTH
from eagles.evaluation.scores import score_each_view, score_views  # noqa: F401
from eagles.formats import export_splats
from eagles.model.gaussians import Metadata, Splats
from eagles.model.latents import LatentGaussians
from eagles.model.scene import Scene
from eagles.raster import choose_device, rasterize, use_backend  # noqa: F401
from eagles.runs.folder import GIVEN_SCENE
from eagles.runs.loading import load  # noqa: F401
from eagles.runs.planning import Options, plan
from eagles.runs.warm_start import WarmStart
from eagles.subject.preview import find_stencil
from eagles.subject.silhouettes import subject_rows, subject_scene
from eagles.training.config import Config
from eagles.training.extensions import LossTerm, Strategy
from eagles.training.loop import train
from eagles.training.parts import check_extensions
from eagles.training.recipe import Recipe, load_recipe
from eagles.training.sample import Sample  # noqa: F401
from eagles.training.start import initial_state
from eagles.training.state import State


@dataclass(frozen=True, eq=False)
class Fitted:
    model: LatentGaussians
    staging: Metadata

    def splats(self) -> Splats:
        return Splats(self.model.decode(), self.staging)


def fit(
    scene: Scene,
    recipe: Recipe | str | Path = "default",
    seed: int = 0,
    device: str | None = None,
    *,
    losses: Sequence[LossTerm] = (),
    strategies: Sequence[Strategy] = (),
    start_from: Fitted | Splats | Path | str | None = None,
    backend: str | None = None,
) -> Fitted:
    """Trains with a recipe or a preset's name, on the GPU if there is one. Writes nothing."""
    recipe, gaussians = recipe if isinstance(recipe, Recipe) else load_recipe(recipe), None
    with use_backend(backend):
        on = choose_device(device)
        if start_from is not None:
            start = WarmStart.of(start_from.splats() if isinstance(start_from, Fitted) else start_from)
            scene, gaussians = start.split(scene), start.gaussians_for(scene, on)
        state = initial_state(scene, recipe, seed, on, gaussians)
        for _ in train(state, scene, recipe, losses=losses, strategies=strategies):
            pass
    state.decoder.requires_grad_(False)
    return Fitted(state.model(), state.metadata)


def fit_run(
    data: Scene | Path | str,
    out: Path | str,
    recipe: Recipe | str | Path = "default",
    holdout: int = HOLDOUT,
    max_width: int = MAX_WIDTH,
    seed: int = 0,
    device: str | None = None,
    *,
    losses: Sequence[LossTerm] = (),
    strategies: Sequence[Strategy] = (),
    start_from: Path | str | None = None,
    subject: bool = False,
    backend: str | None = None,
    blocks: int | None = None,
) -> dict[str, Any]:
    """As `eagles train --resume`: writes a run folder for `eval` to list, and returns its metrics."""
    from eagles.runs.training import Trainer  # TensorBoard is slow to import

    check_extensions(losses, strategies)
    scene, path = (data, None) if isinstance(data, Scene) else (None, Path(data))
    options = Options(path, Path(out), holdout=holdout, max_width=max_width, seed=seed, resume=True)
    options = replace(options, subject=subject, blocks=blocks)
    options = replace(options, start_from=Path(start_from) if start_from else None)
    changes: dict[str, Any] = {"extensions": [each.description() for each in (*losses, *strategies)]}
    changes |= {"data": GIVEN_SCENE} if scene else {}
    if isinstance(recipe, Recipe):
        run, config = plan(options, Config(preset="custom", recipe=recipe), changes)
    else:
        run, config = plan(replace(options, preset=str(recipe)), None, changes)
    assert run is not None
    with use_backend(backend):
        is_open = options.leaves_steps_open and not isinstance(recipe, Recipe)
        trainer = Trainer(
            run, config, choose_device(device), scene, losses, strategies, may_add_steps=is_open
        )
        return trainer.train(resume=True)


@overload
def subject_of(whole: Scene, seed: int = 0, device: str | None = None) -> Scene: ...
@overload
def subject_of(whole: Fitted | Splats) -> Splats: ...
def subject_of(whole: Scene | Fitted | Splats, seed: int = 0, device: str | None = None) -> Scene | Splats:
    """Only what the cameras circle: a scene to fit, as `train --subject`, or Gaussians, as in `export`."""
    if isinstance(whole, Scene):
        return subject_scene(whole, find_stencil(whole, seed, choose_device(device)))
    splats = whole.splats() if isinstance(whole, Fitted) else whole
    rows = subject_rows(splats.gaussians, list(splats.staging.cameras.values()), None)
    return replace(splats, gaussians=replace(splats.gaussians, attributes=splats.gaussians.attributes[rows]))


def save(fitted: Fitted | State | Splats, path: Path | str) -> None:
    """Writes the format that the name ends in. What `load` returns has no latents for `.eagles`."""
    if isinstance(fitted, State):
        fitted = Fitted(fitted.model(), fitted.metadata)
    if isinstance(fitted, Fitted) and Path(path).suffix.lower() == ".eagles":
        codec.save(Path(path), fitted.model, fitted.staging)
    else:
        export_splats(fitted.splats() if isinstance(fitted, Fitted) else fitted, path)
