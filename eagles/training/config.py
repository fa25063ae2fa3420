"""Every setting of a training, as the config.toml that repeats it. Imports no torch."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w

from eagles.capture.defaults import HOLDOUT, MAX_WIDTH
from eagles.files import read_toml, write_whole
from eagles.training.recipe import Recipe, Settings, checked


class Config(Settings, frozen=True, kw_only=True):
    data: str | None = None  # as `text_of` gives it; absent for the demo
    preset: str
    holdout: Annotated[int, msgspec.Meta(ge=0)] = HOLDOUT
    max_width: Annotated[int, msgspec.Meta(ge=1)] = MAX_WIDTH
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    start_from: str | None = None  # a run or splat file
    subject: bool = False  # whether the photos are cut down to what the cameras circle
    blocks: Annotated[int, msgspec.Meta(ge=1)] | None = None  # absent if it was left to the scene, and is 1
    extensions: tuple[str, ...] = ()  # descriptions of the loss terms and strategies given from Python
    recipe: Recipe


def read_config(path: Path) -> Config:
    return checked(read_toml(path), Config, str(path))


def write_config(path: Path, config: Config) -> None:
    write_whole(path, _text(config))


def present(**values: Any) -> dict[str, Any]:
    """TOML has no null."""
    return {name: present(**v) if isinstance(v, dict) else v for name, v in values.items() if v is not None}


def table_of(settings: Settings) -> dict[str, Any]:
    return present(**msgspec.to_builtins(settings))


def _text(config: Config) -> bytes:
    return tomli_w.dumps(table_of(config)).encode()
