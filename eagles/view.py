"""`eagles view`"""

import threading
import webbrowser
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from eagles.cli.command import run_command
from eagles.cli.options import Background, Up


@dataclass(frozen=True)
class Options:
    """Opens a scene in the browser."""

    ckpt: Path
    """A run folder, a .eagles file or another splat file."""
    data: Path | None = None
    """A scene whose cameras give the first view, for a file that has none."""
    up: Up = None
    background: Background = None
    host: str = "127.0.0.1"
    """The address to listen on. Any other shows the scene to whoever can reach it."""
    port: int = 0
    """By default, any free one."""
    browser: bool = True
    """Open the browser, besides printing the address."""


def view(options: Options) -> None:
    from eagles.runs.exporting import Edits, page_for
    from eagles.web.page import Presentation
    from eagles.web.server import make_server, only

    edits, presentation = Edits(up=options.up), Presentation(background=options.background)
    files = page_for(options.ckpt, options.data, edits, presentation).as_files()
    with make_server(only(files), options.host, options.port) as server:
        url = f"http://{options.host}:{server.server_port}/"
        print(f"Showing {options.ckpt} at {url} until you press Ctrl-C", flush=True)
        if options.browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        server.serve_forever()


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("view", Options, view, arguments)


if __name__ == "__main__":
    main()
