"""`eagles export`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from eagles.cli.command import run_command
from eagles.cli.options import Background, Overwrite, Up


@dataclass(frozen=True)
class Options:
    """Writes a scene in another splat format, or as a web page."""

    ckpt: Path
    """A run folder, a .eagles file or another splat file."""
    out: Path
    """Its ending chooses the format: .ply, .compressed.ply, .spz, .sog, .splat, .glb or .html.
    A folder gets a web page that fetches only what is near, for a large place."""
    crop: Annotated[
        tuple[float, float, float, float, float, float] | None, tyro.conf.arg(metavar="X0 Y0 Z0 X1 Y1 Z1")
    ] = None
    """Keep only the Gaussians centred between two corners, given in the input's frame."""
    subject: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Keep only what the cameras circle, or what the photos' masks outline."""
    up: Up = None
    upright: bool = False
    """The same as --up auto."""
    distance: Annotated[tuple[str, str, float] | None, tyro.conf.arg(metavar="X,Y,Z X,Y,Z METRES")] = None
    """Scale the scene so that two points of the input are this far apart. A link's `to` serves as a point."""
    degree: Literal[0, 1, 2, 3] = 3
    """Drop the harmonics above this degree."""
    points: bool = False
    """Write a .ply of coloured points, one a Gaussian, for tools that know no splats."""
    data: Path | None = None
    """A scene whose cameras tell which way is up, for a file that has none."""
    title: str | None = None
    """The web page's title. By default, the scene's name."""
    viewpoints: Annotated[tuple[str, ...], tyro.conf.arg(metavar="LINK [LINK ...]")] = ()
    """Addresses copied from the web page: its first view, and then its other stops."""
    background: Background = None
    overwrite: Overwrite = False


def export(options: Options) -> None:
    from eagles.runs.exporting import Edits, export_scene, scale_from
    from eagles.web.page import Presentation

    up = options.up or ("auto" if options.upright else None)
    scale = scale_from(*options.distance) if options.distance else None
    edits = Edits(options.crop, up, scale, options.degree, options.points, options.subject)
    presentation = Presentation(options.title, options.viewpoints, options.background)
    size = export_scene(options.ckpt, options.out, edits, options.data, presentation, options.overwrite)
    print(f"Wrote {options.out} ({size / 1e6:.2f} MB)")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("export", Options, export, arguments)


if __name__ == "__main__":
    main()
