"""Photos or a video without poses. Poses are found once and kept, since a trained scene fits no others."""

import atexit
import json
import logging
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from eagles.capture.colmap import import_pycolmap, read_model
from eagles.capture.finding import PHOTO_FOLDER, find_files, find_masks, list_photos, subfolders
from eagles.capture.mapping import FEWEST_PLACED
from eagles.capture.placing import place_photos
from eagles.capture.survey import Survey, check_photo_count, name_some
from eagles.errors import EaglesError
from eagles.files import write_whole

logger = logging.getLogger(__name__)

MOST_PHOTOS_TO_PLACE = 5000
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".webm")


def survey_photos(root: Path, workspace: Path | None) -> Survey:
    folder = next(iter(subfolders(root, PHOTO_FOLDER) + subfolders(root, "input")), root)
    names = list_photos(folder)
    if len(names) < FEWEST_PLACED:
        videos = [path for path in root.glob("[!.]*") if path.suffix.lower() in VIDEO_SUFFIXES]
        if len(videos) == 1:
            return survey_video(videos[0], workspace)
        raise EaglesError(
            f"{root} holds no COLMAP model, no transforms.json, {len(names)} photos and "
            f"{len(videos)} videos; give a scene's folder, at least {FEWEST_PLACED} photos, or one video"
        )
    check_photo_count(len(names), folder, MOST_PHOTOS_TO_PLACE)
    model, masks = _model_folder(workspace or _temporary_folder(), folder, names), find_masks(names, root)
    if not model.exists():
        place_photos(folder, names, masks, model)
    return _survey(model, folder, masks)


def survey_video(video: Path, workspace: Path | None) -> Survey:
    workspace = workspace or _temporary_folder()
    model, folder = _model_folder(workspace, video.parent, [video.name]), workspace / "images"
    if not model.exists():
        from eagles.capture.frames import extract_frames  # PyAV is slow to import

        import_pycolmap()  # if it is missing, say so before the long decoding
        place_photos(folder, extract_frames(video, folder), {}, model)
    return _survey(model, folder, {})


def _survey(model: Path, folder: Path, masks: dict[str, Path]) -> Survey:
    shots, points = read_model(model)
    photos = find_files([shot.name for shot in shots], folder)
    shots = [replace(shot, photo=photos.get(shot.name), mask=masks.get(shot.name)) for shot in shots]
    return Survey(shots, folder, points, stand_upright=True)


def _model_folder(workspace: Path, folder: Path, names: list[str]) -> Path:
    """Where the model of these files is or will be. A record of their sizes tells it from another input's."""
    model, record = workspace / "sparse" / "0", workspace / "source.json"
    sizes = {name: (folder / name).stat().st_size for name in names if (folder / name).exists()}
    if not model.exists():
        write_whole(record, json.dumps(sizes).encode())
        return model
    try:
        recorded = json.loads(record.read_bytes())
    except (OSError, ValueError):
        recorded = {}
    if 2 * len(sizes.items() & recorded.items()) <= len(recorded):
        raise EaglesError(
            f"{workspace} holds the poses of other photos or another video; train into a new folder"
        )
    if added := sorted(sizes.keys() - recorded.keys()):
        logger.warning("Added after the poses were found, and so not used: %s", name_some(added))
    return model


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="eagles-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
