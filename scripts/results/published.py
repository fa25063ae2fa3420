"""Reads published.toml."""

from functools import cache
from pathlib import Path

import msgspec

from eagles.errors import EaglesError


class Result(msgspec.Struct, frozen=True, array_like=True):
    """A figure that was not published is NaN."""

    method: str
    variant: str
    psnr: float
    ssim: float
    lpips: float
    mb: float


class PapersScene(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    archive: str  # the address of a zip
    folder: str  # in it
    photos: int
    width: int  # pixels, as the papers score it
    results: list[Result] = []


class Dataset(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    credit: str
    scenes: dict[str, PapersScene]
    results: list[Result]  # means over the scenes
    caution: str = ""


class Published(msgspec.Struct, frozen=True):
    sources: dict[str, str]  # by method
    datasets: dict[str, Dataset]

    def scenes_named(self, name: str) -> dict[str, PapersScene]:
        """Those of a data set, or the one of that name."""
        if name in self.datasets:
            return self.datasets[name].scenes
        if dataset := self.dataset_of(name):
            return {name: dataset.scenes[name]}
        choices = "; ".join(f"{key} ({', '.join(each.scenes)})" for key, each in self.datasets.items())
        raise EaglesError(f"there is no data set or scene {name!r}; choose from {choices}")

    def dataset_of(self, scene: str) -> Dataset | None:
        return next((dataset for dataset in self.datasets.values() if scene in dataset.scenes), None)


@cache
def published() -> Published:
    return msgspec.toml.decode(Path(__file__).with_name("published.toml").read_bytes(), type=Published)
