"""A web page that shows a `.eagles` file: one that holds it all, or one with its chunks beside it."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, Template
from PIL import ImageColor

from eagles import codec
from eagles.errors import EaglesError
from eagles.files.marks import signed
from eagles.files.text import printable
from eagles.model.gaussians import Gaussians
from eagles.rendering.viewpoints import Viewpoint
from eagles.web.scripts import packed_scripts
from eagles.web.stage import Capture, stage_of

INDEX = "index.html"


@dataclass(frozen=True)
class Presentation:
    """What a page's author chooses, as it was typed."""

    title: str | None = None
    links: tuple[str, ...] = ()  # the first view, and then the other stops
    background: str | None = None


def template(name: str) -> Template:
    return Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template(name)


@dataclass(frozen=True)
class Page:
    title: str
    view: dict[str, Any]  # from `view_of`
    content: bytes  # the `.eagles` file

    def as_one_file(self) -> bytes:
        return self._html(self._pieces(), None)

    def as_files(self) -> dict[str, bytes]:
        """By path, with the page last. Chunks are named after the scene, so that no cache mixes up two."""
        header, *chunks = self._pieces()
        folder = f"scene-{hashlib.sha256(self.content).hexdigest()[:16]}"
        files = {f"{folder}/{index}.bin": chunk for index, chunk in enumerate(chunks)}
        return files | {INDEX: self._html([header], folder)}

    def _pieces(self) -> list[bytes]:
        header = codec.read_header(self.content)
        return [
            self.content[: header.length],
            *(self.content[each.start : each.end] for each in header.chunks),
        ]

    def _html(self, pieces: Sequence[bytes], folder: str | None) -> bytes:
        parts = template("page.html").generate(
            title=printable(self.title),
            view=self.view | {"folder": folder},
            scripts=packed_scripts(),
            pieces=(base64.b64encode(piece).decode() for piece in pieces),
        )
        return signed(b"".join(part.encode() for part in parts))


def view_of(
    presentation: Presentation, gaussians: Gaussians, capture: Capture, up: np.ndarray
) -> dict[str, Any]:
    background = _colour(presentation.background or "black")
    stage = stage_of(gaussians, capture, up, [Viewpoint.from_link(link) for link in presentation.links])
    return stage | {"background": background}


def _colour(name: str) -> list[float]:
    try:
        return [min(level / 255, 1) for level in ImageColor.getrgb(name.strip())[:3]]
    except ValueError as error:
        raise EaglesError(f"--background takes a colour, such as white or '#87ceeb', not {name!r}") from error
