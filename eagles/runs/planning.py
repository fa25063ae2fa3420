"""What a user asks of `eagles train`, as a run's folder and config. Imports no torch."""

import itertools
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from tyro.conf import FlagCreatePairsOff

from eagles.cli.options import Backend, Overwrite
from eagles.errors import EaglesError
from eagles.files.marks import DEMO_MARK
from eagles.files.text import path_from, printable, text_of
from eagles.runs.folder import RUNS, RunFolder, run_of, scene_name
from eagles.training.config import Config, present, read_config, table_of
from eagles.training.recipe import checked, load_recipe, preset_names

log = logging.getLogger(__name__)

BESIDE_THE_PRESET = "max_mb", "max_gaussians", "antialiased"  # another preset leaves these as they were
EMPTY_PAGE_MB, SMALLEST_PAGE_MB = 0.048, 0.06  # with room for its scripts to grow


@dataclass(frozen=True)
class Options:
    """Fits a scene of 3D Gaussians to photos, and writes it as a small .eagles file."""

    data: Path | None = None
    """Photos, with another tool's poses or none, or a video; in a folder or a .zip. Without it: the demo."""
    out: Path | None = None
    """The run's folder. Without it: a new one under runs/."""
    preset: str | None = None
    """quick, default, best, paper, paper-small, paper-fast, 3dgs or a .toml file. Without it: default,
    or quick for the demo."""
    steps: int | None = None
    """In place of the preset's. Its schedule is stretched to fit."""
    max_mb: float | None = None
    """The most that scene.eagles may take, in 10^6 bytes."""
    page: Path | None = None
    """Also write the scene as this web page. --max-mb then holds for the page, which is a third larger."""
    overwrite: Overwrite = False
    max_gaussians: int | None = None
    """The most Gaussians at any time."""
    blocks: int | None = None
    """Train a large place in so many parts, which torchrun's ranks share out. They share --steps and the
    size limits too. Without it: 1, unless the place or the memory calls for more."""
    antialiased: Annotated[bool, FlagCreatePairsOff] = False
    """Keeps its look when drawn smaller than the photos. Most other viewers draw such a file wrongly."""
    subject: Annotated[bool, FlagCreatePairsOff] = False
    """Keep only what the cameras circle, or what the photos' masks outline, with nothing round it."""
    holdout: int | None = None
    """Every Kth photo by name is kept out of training, for scoring. 8 unless given; 0 for none."""
    max_width: int | None = None
    """Wider photos are scaled down to this. 1600 unless given."""
    seed: int | None = None
    """0 unless given."""
    device: Literal["cpu", "cuda"] | None = None
    """Without it: the GPU if there is one."""
    backend: Backend = None
    config: Path | None = None
    """Another run's config.toml, to repeat. Other options override it."""
    start_from: Path | None = None
    """A run or any splat file whose Gaussians to train further. A run also gives its data and settings."""
    resume: bool = False
    """Continue this run from its checkpoint, or start it if there is none. --data may have moved."""
    view: bool = False
    """Show the scene in the browser while it trains, at an address that is printed."""
    host: str = "127.0.0.1"
    """The address that --view listens on."""
    port: int = 0
    """Its port. By default, any free one."""

    def __post_init__(self) -> None:
        if self.page and (self.page.suffix.lower() != ".html" or self.page.is_dir()):
            raise EaglesError(f"--page takes an .html file, not {self.page}")

    @property
    def leaves_steps_open(self) -> bool:
        return not (self.steps or self.config or self.start_from)

    @property
    def scene_mb(self) -> float | None:
        """The most that scene.eagles may take. A page holds it in base 64."""
        if self.page is None or self.max_mb is None:
            return self.max_mb
        if not self.max_mb > SMALLEST_PAGE_MB:
            raise EaglesError(f"no page is that small; give a --max-mb above {SMALLEST_PAGE_MB}")
        return round((self.max_mb - EMPTY_PAGE_MB) * 3 / 4, 6)


def plan(
    options: Options, base: Config | None = None, changes: Mapping[str, Any] = {}
) -> tuple[RunFolder | None, Config]:
    """The run's folder, unless it is to be a new one under runs/, and its config. Writes nothing.

    `changes` are to settings that have no option.
    """
    requested = partial(_requested, options, changes)
    base = read_config(options.config) if options.config else base
    if base is None and options.start_from and (start := run_of(options.start_from.expanduser())):
        base = msgspec.structs.replace(read_config(start.config_file), extensions=(), blocks=None)
    run = RunFolder(options.out.expanduser()) if options.out else None
    if run is None and options.resume:
        run = _latest_like(requested(base), options, exactly=base is not None)
    if run is not None and options.resume and run.config_file.exists():
        saved = read_config(run.config_file)
        config = _as_decided(requested(base or saved), options, saved)
        if saved.data and config.data:  # whether it is the same scene shows once it is loaded
            saved = msgspec.structs.replace(saved, data=config.data)
        if changed := _first_difference(table_of(saved), table_of(config)):
            if changed.startswith("max_mb") and options.max_mb:
                changed += " (for the scene, which with --page is smaller than --max-mb)"
            raise EaglesError(
                f"{run.path} was started with {changed}; repeat its options, or give another --out"
            )
        return run, saved
    config = requested(base)
    if run is not None:
        refuse_if_taken(run)
        if config.data is None and run.workspace.exists() and not (run.workspace / DEMO_MARK).exists():
            raise EaglesError(f"the demo would overwrite {run.workspace}; pass --data, or give another --out")
    if options.resume and config.data is None and not config.start_from:
        log.info("No saved run was found, so the demo is started. To continue another run, give its --out")
    return run, config


def _as_decided(config: Config, options: Options, saved: Config) -> Config:
    """With what was left to the scene as a run has it: the blocks, and more steps for more ground."""
    if config.blocks in (None, saved.blocks or 1):
        config = msgspec.structs.replace(config, blocks=saved.blocks)
    if options.leaves_steps_open and saved.recipe.steps > config.recipe.steps:
        recipe = msgspec.structs.replace(config.recipe, steps=saved.recipe.steps)
        config = msgspec.structs.replace(config, recipe=recipe)
    return config


def _latest_like(config: Config, options: Options, exactly: bool) -> RunFolder | None:
    """The newest run under runs/ that the same command started, though its photos may since have moved."""
    files = [*RUNS.glob("*/config.toml"), *RUNS.glob("*/*/config.toml"), *Path().glob("*/config.toml")]
    saved = {}
    for file in sorted(files, key=lambda file: -file.stat().st_mtime):
        with suppress(EaglesError, OSError):  # another program's
            saved[RunFolder(file.parent)] = read_config(file)
    asked = partial(_asked, with_recipe=exactly or config.preset not in preset_names())
    alike = [
        run
        for run, each in saved.items()
        if run.path.parent == RUNS and asked(each) == asked(_as_decided(config, options, each))
    ]
    found = [run for run in alike if saved[run].data == config.data]
    if config.data:
        name = path_from(config.data).name
        found += [run for run in alike if run.data().name == name and not run.data().exists()]
    elif not config.start_from and all(run.scene_file.exists() for run in found):
        stopped = [run.resume_command for run in saved if not run.scene_file.exists()]
        if stopped:
            raise EaglesError(
                f"--resume alone would train the demo; say which run: {' or '.join(stopped[:3])}"
            )
    return next(iter(found), None)


def _asked(config: Config, with_recipe: bool) -> tuple:
    """What options decide, but for the scene. A named preset's recipe may differ between releases."""
    recipe = config.recipe
    limits = [getattr(recipe, name) for name in ("steps", *BESIDE_THE_PRESET)]
    return (
        config.preset,
        config.holdout,
        config.max_width,
        config.seed,
        config.start_from,
        config.subject,
        config.blocks,
        config.extensions,
        limits,
        with_recipe and recipe,
    )


def refuse_if_taken(run: RunFolder) -> None:
    if run.path.exists() and not run.path.is_dir():
        raise EaglesError(f"{run.path} is a file; give a folder as --out")
    if any(
        file.exists() for file in (run.config_file, run.scene_file, run.checkpoint_file, run.metrics_file)
    ):
        way_out = "add --resume to continue it, or give" if run.config_file.exists() else "give"
        raise EaglesError(f"{run.path} already holds a run; {way_out} another --out")


def new_run(data: Path) -> RunFolder:
    """Creates a folder named after the scene. Two runs started at once get two."""
    name = re.sub(r"[^\w-]+", "-", scene_name(data)).strip("-") or "scene"
    RUNS.mkdir(exist_ok=True)
    for path in (RUNS / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1)):
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return RunFolder(path)


def _requested(options: Options, changes: Mapping[str, Any], base: Config | None) -> Config:
    table: dict[str, Any] = table_of(base) if base else {"preset": "default" if options.data else "quick"}
    # A saved recipe outlives its preset, which a later release may have improved.
    if (
        base is None
        or options.preset not in (None, base.preset)
        or str(options.preset).lower().endswith(".toml")
    ):
        preset = options.preset or table["preset"]
        asked = {name: table.get("recipe", {}).get(name) or None for name in BESIDE_THE_PRESET}
        table |= {"preset": printable(preset), "recipe": table_of(load_recipe(preset, **asked))}
    data, start_from = (
        path and text_of(path.expanduser().resolve()) for path in (options.data, options.start_from)
    )
    table |= present(start_from=start_from, subject=options.subject or None, blocks=options.blocks) | dict(
        changes
    )
    table |= present(data=data, holdout=options.holdout, max_width=options.max_width, seed=options.seed)
    table["recipe"] |= present(
        steps=options.steps, max_mb=options.scene_mb, max_gaussians=options.max_gaussians
    )
    table["recipe"] |= present(antialiased=options.antialiased or None)
    return checked(table, Config, "the options")


def _first_difference(saved: dict[str, Any], asked: dict[str, Any]) -> str | None:
    for name in {**saved, **asked}:
        was, now = saved.get(name), asked.get(name)
        if isinstance(was, dict) and isinstance(now, dict) and was != now:
            return _first_difference(was, now)
        if was != now:
            return f"{'no ' + name if was is None else f'{name} {was}'}, not {now}"
    return None
