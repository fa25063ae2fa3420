"""The few functions that `import eagles` offers, as its `__all__` lists them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eagles import codec
from eagles.capture import load_scene, save_scene  # noqa: F401
from eagles.evaluation.scores import score_views  # noqa: F401
from eagles.formats import export_splats, load_splats
from eagles.model.gaussians import Splats, Staging
from eagles.model.latents import LatentGaussians
from eagles.model.scene import Scene
from eagles.raster import choose_device, rasterize  # noqa: F401
from eagles.run_folder import HOLDOUT, MAX_WIDTH
from eagles.training.config import Config, Options, plan
from eagles.training.loop import train
from eagles.training.recipe import Recipe, load_recipe
from eagles.training.start import initial_state

load = load_splats


@dataclass(frozen=True, eq=False)
class Fitted:
    model: LatentGaussians
    staging: Staging


def fit(
    scene: Scene, recipe: Recipe | str | Path = "default", seed: int = 0, device: str | None = None
) -> Fitted:
    """Trains with a recipe or a preset's name, on the GPU if there is one. Writes nothing."""
    recipe = recipe if isinstance(recipe, Recipe) else load_recipe(recipe)
    state = initial_state(scene, recipe, seed, choose_device(device))
    for _ in train(state, scene, recipe):
        pass
    state.decoder.requires_grad_(False)
    return Fitted(state.model(), scene.staging())


def fit_run(
    data: Path | str,
    out: Path | str,
    recipe: Recipe | str | Path = "default",
    holdout: int = HOLDOUT,
    max_width: int = MAX_WIDTH,
    seed: int = 0,
    device: str | None = None,
) -> dict[str, Any]:
    """As `eagles train --resume`: writes a run folder for `eval` to list, and returns its metrics."""
    from eagles.training.run import carry_out  # TensorBoard is slow to import

    options = Options(Path(data), Path(out), holdout=holdout, max_width=max_width, seed=seed, resume=True)
    if isinstance(recipe, Recipe):
        planned = plan(options, Config(preset="custom", recipe=recipe))
    else:
        planned = plan(replace(options, preset=str(recipe)))
    return carry_out(*planned, choose_device(device), resume=True)[1]


def save(fitted: Fitted | Splats, path: Path | str) -> None:
    """Writes the format that the name ends in. Only what `fit` returns has the latents for `.eagles`."""
    if isinstance(fitted, Splats):
        export_splats(fitted, path)
    elif Path(path).suffix.lower() == ".eagles":
        codec.save(Path(path), fitted.model, fitted.staging)
    else:
        export_splats(Splats(fitted.model.decode(), fitted.staging), path)
