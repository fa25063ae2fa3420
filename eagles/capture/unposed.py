"""Photos or a video without poses. Poses are found once and kept, since a trained scene fits no others."""

import atexit
import json
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from eagles.capture.colmap import import_pycolmap, read_model
from eagles.capture.finding import PHOTO_FOLDER, find_files, find_masks, list_photos, subfolders, tidy_name
from eagles.capture.mapping import FEWEST_PLACED
from eagles.capture.placing import place_photos
from eagles.capture.survey import Survey, check_photo_count, held_out_names, name_some
from eagles.errors import EaglesError
from eagles.files import write_whole
from eagles.run_folder import FRAMES_MARK

logger = logging.getLogger(__name__)

MOST_PHOTOS_TO_PLACE = 5000
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".webm")


@dataclass(frozen=True)
class _Source:
    """What a kept model was made from."""

    sizes: dict[str, int]  # of the input's files, which tells them from another input's
    photos: list[str]  # placed or not, so that an unplaced one does not shift the split
    holdout: int


def survey_photos(root: Path, holdout: int, workspace: Path | None) -> Survey:
    folder = next(iter(subfolders(root, PHOTO_FOLDER) + subfolders(root, "input")), root)
    names = list_photos(folder)
    if len(names) < FEWEST_PLACED:
        videos = [path for path in root.glob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES]
        if len(videos) == 1:
            return survey_video(videos[0], holdout, workspace)
        raise EaglesError(
            f"{root} holds no COLMAP model, no transforms.json, {len(names)} photos and "
            f"{len(videos)} videos; give a scene's folder, at least {FEWEST_PLACED} photos, or one video"
        )
    check_photo_count(len(names), folder, MOST_PHOTOS_TO_PLACE)
    sizes = {name: (folder / name).stat().st_size for name in names if (folder / name).exists()}
    workspace = workspace or _temporary_folder()
    return _survey(sizes, folder, lambda: names, find_masks(names, root), holdout, workspace)


def survey_video(video: Path, holdout: int, workspace: Path | None) -> Survey:
    workspace = workspace or _temporary_folder()
    folder = workspace / "images"

    def frames() -> list[str]:
        from eagles.capture.frames import extract_frames  # PyAV is slow to import

        import_pycolmap()  # if it is missing, say so before the long decoding
        write_whole(workspace / FRAMES_MARK, b"")
        return extract_frames(video, folder)

    survey = _survey({video.name: video.stat().st_size}, folder, frames, {}, holdout, workspace)
    return replace(survey, is_video=True)


def _survey(
    sizes: dict[str, int],
    folder: Path,
    make_photos: Callable[[], list[str]],
    masks: dict[str, Path],
    holdout: int,
    workspace: Path,
) -> Survey:
    model, record = workspace / "sparse" / "0", workspace / "source.json"
    if not model.exists():
        names = make_photos()
        write_whole(record, json.dumps(asdict(_Source(sizes, names, holdout))).encode())
        place_photos(folder, names, masks, held_out_names(names, holdout), model)
    source = _checked_source(record, sizes)
    shots, points = read_model(model)
    files = {tidy_name(name): file for name, file in find_files(source.photos, folder).items()}
    masks = {tidy_name(name): file for name, file in masks.items()}
    held_out = set(map(tidy_name, held_out_names(source.photos, holdout)))
    shots = [
        replace(shot, photo=files.get(shot.name), mask=masks.get(shot.name), held_out=shot.name in held_out)
        for shot in shots
    ]
    if holdout not in (0, source.holdout):  # the model's points come from photos that are now held out
        points = points[:0]
    return Survey(shots, folder, points, found_here=True)


def _checked_source(record: Path, sizes: dict[str, int]) -> _Source:
    try:
        source = _Source(**json.loads(record.read_bytes()))
    except (OSError, ValueError, TypeError):
        source = _Source({}, [], 0)
    if 2 * len(sizes.items() & source.sizes.items()) <= len(source.sizes):
        raise EaglesError(
            f"{record.parent} holds the poses of other photos or another video; train into a new folder"
        )
    if added := sorted(sizes.keys() - source.sizes.keys()):
        logger.warning("Added after the poses were found, and so not used: %s", name_some(added))
    return source


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="eagles-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
