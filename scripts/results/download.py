"""Fetching the papers' scenes, so that an interruption loses little and leaves nothing half made."""

import logging
import shutil
import zipfile
import zlib
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock
from tqdm import tqdm

from eagles.errors import EaglesError
from scripts.results.published import PapersScene

log = logging.getLogger("eagles.results")

PARTS = "images", "sparse"  # Mip-NeRF 360 also has its photos at smaller sizes
PATIENCE = 60  # seconds of silence from a server
FRUITLESS_TRIES = 3
CHUNK = 1 << 20


def fetch_scene(scene: PapersScene, root: Path, mirror: str | None) -> None:
    """Makes `root / scene.folder`. The archive stays in `root`, for its other scenes."""
    name = scene.archive.rpartition("/")[2]
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / ".lock"):
        if (root / scene.folder).exists():
            return
        if not (root / name).exists():
            download(f"{mirror.rstrip('/')}/{name}" if mirror else scene.archive, root / name)
        unpack(root / name, scene.folder, root)


def download(url: str, path: Path) -> None:
    """Carries on from what an earlier try left. The zip's own checksums vouch for the result."""
    partial, fruitless, furthest = path.with_name(f"{path.name}.part"), 0, 0
    partial.touch()
    log.info(f"Downloading {url}")
    while True:
        try:
            _fetch_rest(url, partial)
            break
        except (OSError, HTTPException, ValueError) as error:
            fruitless = 0 if partial.stat().st_size > furthest else fruitless + 1
            furthest = max(furthest, partial.stat().st_size)
            if fruitless == FRUITLESS_TRIES:
                raise EaglesError(
                    f"cannot download {url} ({error}); run this again to go on, or put the file at {path}"
                ) from error
    if not zipfile.is_zipfile(partial):
        partial.unlink()
        raise EaglesError(f"{url} did not send a zip archive; try again, or put the file at {path}")
    partial.replace(path)


def _fetch_rest(url: str, partial: Path) -> None:
    start = partial.stat().st_size
    try:
        response = urlopen(Request(url, headers={"Range": f"bytes={start}-"}), timeout=PATIENCE)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # there is no rest
            return
        raise
    start = start if response.status == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers["Content-Length"]
    end = None if length is None else start + int(length)
    progress = tqdm(initial=start, total=end, unit="B", unit_scale=True, leave=False, disable=None)
    with response, progress, partial.open("ab" if start else "wb") as file:
        while chunk := response.read(CHUNK):
            progress.update(file.write(chunk))
    if end is not None and partial.stat().st_size < end:
        raise ConnectionError("the connection was cut")


def unpack(archive: Path, folder: str, root: Path) -> None:
    """zipfile keeps every name inside the scratch folder, makes no links, and stops at the stated sizes."""
    scratch, prefixes = root / ".unpacking", tuple(f"{folder}/{part}/" for part in PARTS)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [member for member in opened.infolist() if member.filename.startswith(prefixes)]
            for prefix in prefixes:
                if not any(member.filename.startswith(prefix) for member in members):
                    raise EaglesError(f"{archive} holds no {prefix}; delete it to download it again")
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(root).free:
                raise EaglesError(f"{folder} takes {size / 1e9:.1f} GB; free that much in {root}")
            log.info(f"Unpacking {folder}")
            opened.extractall(scratch, members)
        (root / folder).parent.mkdir(exist_ok=True)
        (scratch / folder).rename(root / folder)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise EaglesError(f"{archive} is damaged ({error}); delete it to download it again") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
