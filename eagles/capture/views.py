"""From shots to views: checking each photo, and undistorting it when it is first wanted."""

import logging
import os
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np
import torch

from eagles.capture.cache import Layers, PhotoCache
from eagles.capture.finding import tidy_name
from eagles.capture.lens import Size, Window, windows_through
from eagles.capture.photos import UnreadablePhotoError, decode, decode_mask, inspect
from eagles.capture.survey import Shot, Survey, name_some
from eagles.capture.workers import each
from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.scene import View

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _File:
    path: Path
    size: Size  # once turned
    upright: bool  # the camera was fitted to the picture as its EXIF turns it, not as it is stored


def make_views(
    survey: Survey, shift: np.ndarray, max_width: int, workspace: Path | None
) -> dict[Shot, list[View]]:
    """The views of each shot whose photo is sound, with `shift` taken off their positions."""
    files = _sound_files(survey)
    photos, windows_of = PhotoCache(workspace), cache(windows_through)
    views: dict[Shot, list[View]] = {}
    scaled = 0
    for shot, (photo, mask) in files.items():
        windows = windows_of(shot.lens, photo.size, max_width)
        scaled += windows[0].source_size != photo.size
        views[shot] = []
        for window in windows:
            name = _view_name(photo.path, survey.photo_folder, window.face)
            pose = np.eye(4)
            pose[:3, :3] = window.window_from_lens @ shot.camera_from_world[:, :3]
            pose[:3, 3] = pose[:3, :3] @ (shift - shot.position)
            camera = Camera(
                torch.from_numpy(pose).float(), window.focal, window.principal_point, *window.size
            )
            develop = partial(_develop, photo, mask, window)
            views[shot].append(
                View(name, camera, partial(photos.get, f"{photo.path}/{window.face}", develop))
            )
    if scaled:
        logger.info("Scaling %d photos down to %d pixels wide", scaled, max_width)
    return views


def _sound_files(survey: Survey) -> dict[Shot, tuple[_File, _File | None]]:
    def check(shot: Shot) -> tuple[_File, _File | None] | str:
        if shot.photo is None:
            return f"{shot.name} (missing)"
        part = "unreadable"
        try:
            photo = _fitted(shot.photo, shot.lens.size)
            part = "mask missing or unreadable"
            return photo, _fitted(shot.mask, shot.lens.size) if shot.mask else None
        except UnreadablePhotoError:
            return f"{shot.name} ({part})"

    checked = dict(zip(survey.shots, each(check, survey.shots, "Checking photos"), strict=True))
    faults = [fault for fault in checked.values() if isinstance(fault, str)]
    if 2 * len(faults) > len(checked):
        raise EaglesError(
            f"{len(faults)} of the scene's {len(checked)} photos cannot be read from {survey.photo_folder}: "
            f"{name_some(faults, 3)}; put them in a folder named images, beside the model's sparse folder"
        )
    if faults:
        logger.warning("Skipping %d of %d photos: %s", len(faults), len(checked), name_some(faults))
    return {shot: files for shot, files in checked.items() if not isinstance(files, str)}


def _fitted(path: Path, camera_size: Size) -> _File:
    size, is_sideways = inspect(path)
    if _same_shape(size, camera_size):
        return _File(path, size, upright=False)
    if is_sideways and _same_shape(size[::-1], camera_size):
        return _File(path, size[::-1], upright=True)
    raise EaglesError(
        f"{path} is {size[0]}x{size[1]} but its camera is {camera_size[0]}x{camera_size[1]}, another shape; "
        "use the photos that the poses were found from, resized if you like but not cropped or turned"
    )


def _same_shape(size: Size, other: Size) -> bool:
    """Allows for each side being rounded by a pixel, or to a multiple of a few."""
    mismatch = abs(size[0] * other[1] - size[1] * other[0])
    return mismatch <= max(sum(other), 0.01 * size[0] * other[1])


def _view_name(photo: Path, folder: Path, face: str) -> str:
    """Renders are named after views, so a name never leads out of a folder."""
    parts = PurePosixPath(tidy_name(os.path.relpath(photo, folder))).parts
    name = PurePosixPath(*(part for part in parts if part != ".."))
    return str(name.with_stem(f"{name.stem}_{face}") if face else name)


def _develop(photo: _File, mask: _File | None, window: Window) -> Layers:
    picture = window.resample(decode(photo.path, window.source_size, photo.upright))
    layers = {"pixels": np.ascontiguousarray(picture[..., :3])}
    if picture.shape[2] == 4:
        layers["alpha"] = np.ascontiguousarray(picture[..., 3])
    kept = window.seen()
    if mask:
        unmasked = window.resample(decode_mask(mask.path, window.source_size, mask.upright)) >= 250
        kept = unmasked if kept is None else kept & unmasked
    if kept is not None and not kept.all():
        layers["mask"] = kept
    return layers
