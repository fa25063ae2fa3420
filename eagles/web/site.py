"""Writing a page and its chunks into a folder, which may hold other things."""

import re
from contextlib import suppress
from pathlib import Path

from eagles.files import write_whole
from eagles.web.page import INDEX, Page

CHUNK_FOLDER, CHUNK = re.compile(rb'"folder": "(scene-[0-9a-f]{16})"'), re.compile(r"\d+\.bin")


def write_site(folder: Path, page: Page) -> int:
    """Returns its bytes. The earlier page works until it is replaced, and its chunks go after that."""
    earlier = CHUNK_FOLDER.search((folder / INDEX).read_bytes()) if (folder / INDEX).exists() else None
    files = {folder / name: content for name, content in page.as_files().items()}
    for path, content in files.items():
        write_whole(path, content)
    if earlier:
        chunks = folder / earlier[1].decode()
        for path in chunks.glob("*.bin"):
            if CHUNK.fullmatch(path.name) and path not in files:
                path.unlink()
        with suppress(OSError):  # it holds the new chunks, or something that is not ours
            chunks.rmdir()
    return sum(map(len, files.values()))
