"""The few functions that `import eagles` offers."""

from dataclasses import dataclass
from pathlib import Path

from eagles import codec
from eagles.capture import load_scene, save_scene
from eagles.evaluation.scores import score_views
from eagles.formats import export_splats, load_splats
from eagles.model.gaussians import Splats, Staging
from eagles.model.latents import LatentGaussians
from eagles.model.scene import Scene
from eagles.raster import choose_device, rasterize
from eagles.training.loop import train
from eagles.training.recipe import Recipe, load_recipe
from eagles.training.start import initial_state

__all__ = ["fit", "load", "load_recipe", "load_scene", "rasterize", "save", "save_scene", "score_views"]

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


def save(fitted: Fitted | Splats, path: Path | str) -> None:
    """Writes the format that the name ends in. Only what `fit` returns has the latents for `.eagles`."""
    if isinstance(fitted, Splats):
        export_splats(fitted, path)
    elif Path(path).suffix.lower() == ".eagles":
        codec.save(Path(path), fitted.model, fitted.staging)
    else:
        export_splats(Splats(fitted.model.decode(), fitted.staging), path)
