"""`eagles render`"""

from collections.abc import Sequence

from eagles.cli import run_command
from eagles.viewer.options import RenderOptions


def render(options: RenderOptions) -> None:
    from eagles.viewer.rendering import render_scene

    out, count = render_scene(options)
    print(f"Wrote {count} {'frames' if options.is_video else 'views'} to {out}")


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("render", RenderOptions, render, arguments)


if __name__ == "__main__":
    main()
