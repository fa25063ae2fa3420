"""`python -m scripts.sweep`: what each setting is worth, without a look at any held-out photo."""

import json
import math
import time
from dataclasses import dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import eagles
from eagles.cli.command import run_command
from eagles.errors import EaglesError

if TYPE_CHECKING:
    from eagles.model.scene import Scene

SET_ASIDE = slice(3, None, 7)  # of the training photos
MEASURES = "PSNR", "SSIM", "log size", "log seconds"


@dataclass(frozen=True)
class Options:
    """Varies settings at random, scores on training photos set aside, and fits each one's effect."""

    scenes: tuple[Path, ...]
    """Mix orbits and walks."""
    settings: tuple[str, ...]
    """Numbers in the preset, such as rates.position or growth.fading."""
    preset: str = "quick"
    factor: float = 1.5
    """Each run multiplies or divides each setting by this."""
    runs: int = 12
    """For each scene."""
    steps: int | None = None
    max_width: int = 1600
    out: Path = Path("runs/sweep")
    """Keeps each run's figures, so that the same command carries on where it stopped."""


def run(options: Options) -> None:
    if len(options.scenes) * (options.runs // 2) <= len(options.settings) or not options.factor > 1:
        raise EaglesError("the effects cannot be told apart; raise --runs, and give a --factor above 1")
    options.out.mkdir(parents=True, exist_ok=True)
    log = options.out / "runs.jsonl"
    done = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
    scene_of = cache(lambda number: _validation(options, number))
    signs, figures = [], []
    for number, path in enumerate(options.scenes):
        for seed in range(options.runs):
            rng = np.random.default_rng([number, seed // 2])  # a run and its opposite, for balance
            signs.append((-1) ** seed * rng.choice([-1, 1], len(options.settings)))
            recipe = _varied(options, signs[-1])
            if (key := ascii((str(path.resolve()), options.max_width, seed, recipe))) not in done:
                done[key] = _measured(scene_of(number), recipe, seed)
                with log.open("a") as file:
                    print(json.dumps([key, done[key]]), file=file)
            figures.append(done[key])
    found, errors = effects(np.array(signs), np.array(figures), len(options.scenes))
    print(f"| Times {options.factor} | {' | '.join(MEASURES)} |\n|{'---|' * (len(MEASURES) + 1)}")
    for name, *row in zip(options.settings, found, errors):
        print(f"| {name} |", *(f"{value:+.4f} ± {error:.4f} |" for value, error in zip(*row)))


def effects(signs: np.ndarray, figures: np.ndarray, scenes: int) -> tuple[np.ndarray, np.ndarray]:
    """[S, M] slopes and their standard errors, from [R, S] and [R, M]. Each scene has a level of its own."""
    design = np.hstack([signs, np.eye(scenes).repeat(len(signs) // scenes, 0)])
    slopes, _, rank, _ = np.linalg.lstsq(design, figures)
    if rank < design.shape[1]:
        raise EaglesError("by chance two settings always moved together; raise --runs")
    variances = np.square(figures - design @ slopes).sum(0) / (len(design) - rank)
    errors = np.sqrt(np.outer(np.linalg.inv(design.T @ design).diagonal(), variances))
    return slopes[:-scenes], errors[:-scenes]


def _validation(options: Options, number: int) -> "Scene":
    path = options.scenes[number]
    workspace = options.out / f"{number}-{path.resolve().stem}"
    scene = eagles.load_scene(path, max_width=options.max_width, workspace=workspace)
    if not (aside := scene.training_views[SET_ASIDE]):
        raise EaglesError(f"{path} has too few photos to set any aside; use a larger scene")
    kept = [view for view in scene.training_views if view not in aside]
    return replace(scene, training_views=kept, held_out_views=aside)


def _varied(options: Options, signs: np.ndarray) -> Any:
    base, changes = (
        eagles.load_recipe(options.preset, steps=options.steps),
        dict[str, Any](steps=options.steps),
    )
    for setting, sign in zip(options.settings, signs.tolist()):
        *tables, name = setting.split(".")
        value: Any = base
        for key in *tables, name:
            value = getattr(value, key, None)
        if type(value) not in (int, float):
            raise EaglesError(f"{options.preset} has no number {setting}; give one such as rates.position")
        table = reduce(lambda table, key: table.setdefault(key, {}), tables, changes)
        table[name] = type(value)(value * options.factor**sign)
    return eagles.load_recipe(options.preset, **changes)


def _measured(scene: "Scene", recipe: Any, seed: int) -> list[float]:  # as MEASURES
    from eagles import codec

    began = time.perf_counter()
    fitted = eagles.fit(scene, recipe, seed)
    size = len(codec.encode(fitted.model, fitted.staging))
    seconds, scores = (
        time.perf_counter() - began,
        eagles.score_views(fitted.model.decode(), scene.held_out_views),
    )
    return [scores["psnr"], scores["ssim"], math.log(size), math.log(seconds)]


if __name__ == "__main__":
    run_command("sweep", Options, run, None, program="python -m scripts.sweep")
