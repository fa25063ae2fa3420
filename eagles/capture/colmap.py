"""COLMAP models, binary or text.

pycolmap's reader trusts its input: it hangs on a short file and cuts a name at a space. So it is given a
checked copy. The copy leaves out keypoints and tracks, which are most of a model and of no use to training.
"""

import logging
import mmap
import re
import signal
import struct
import tempfile
import threading
import zlib  # noqa: F401 (pycolmap can abort the process if it is loaded first)
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eagles.capture.finding import find_masks, find_photos, subfolders, tidy_name
from eagles.capture.lens import Lens
from eagles.capture.points import read_points
from eagles.capture.survey import Shot, Survey, check_photo_count
from eagles.errors import EaglesError

logger = logging.getLogger(__name__)

MODEL_PARENTS = ("sparse", "colmap/sparse", "colmap", ".")
COUNT = struct.Struct("<Q")
# The bytes of a binary record's fixed part, and of each item in the list that follows it.
CAMERA_BYTES, PARAMETER_BYTES = 24, 8
IMAGE_BYTES, KEYPOINT_BYTES = 64, 24
POINT_BYTES, TRACK_BYTES = 43, 8


@cache
def import_pycolmap() -> Any:
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        import pycolmap
    except ImportError as error:
        raise EaglesError(
            "this input needs pycolmap, which is not installed; install it, or convert the scene to "
            "transforms.json with eagles.save_scene on a machine that has it"
        ) from error
    if on_terminate is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # the import put a crash report in its place
    pycolmap.logging.minloglevel = pycolmap.logging.Level.FATAL.value
    pycolmap.logging.logtostderr = True  # rather than to files of its own
    return pycolmap


def find_model(root: Path) -> Path | None:
    """The model with the most photos, in the first of the usual places that has any."""
    for parent in (root / place for place in MODEL_PARENTS if (root / place).is_dir()):
        models = [folder for folder in (*subfolders(parent, r"\d+"), parent) if _suffix(folder)]
        if len(models) == 1:
            return models[0]
        if models:
            counts = {model: len(_checked_images(model / f"images{_suffix(model)}")[1]) for model in models}
            largest = max(models, key=counts.__getitem__)
            logger.info(
                "Using the largest of %d models: %s, with %d photos", len(models), largest, counts[largest]
            )
            return largest
    return None


def read_colmap(model: Path, root: Path) -> Survey:
    """The model, with its photos and masks looked for under `root`."""
    shots, points = read_model(model)
    names = [shot.name for shot in shots]
    (folder, photos), masks = find_photos(names, root), find_masks(names, root)
    shots = [replace(shot, photo=photos.get(shot.name), mask=masks.get(shot.name)) for shot in shots]
    return Survey(shots, folder, points)


def read_model(model: Path) -> tuple[list[Shot], np.ndarray]:
    """Shots without their files, and [P, 6] points in the order of their ids."""
    pycolmap, suffix = import_pycolmap(), _suffix(model)
    cameras_file, images_file, points_file = (
        model / f"{part}{suffix}" for part in ("cameras", "images", "points3D")
    )
    cameras = _checked_cameras(cameras_file)
    images, names = _checked_images(images_file)
    if not names:
        raise _damaged(images_file, "it lists no photos")
    if (commonest := Counter(names).most_common(1)[0])[1] > 1:
        raise _damaged(images_file, f"it lists {commonest[0]} twice")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, cameras_file.name).write_bytes(cameras)
        Path(scratch, images_file.name).write_bytes(images)
        Path(scratch, points_file.name).write_bytes(_checked_points(points_file))
        try:
            reconstruction = pycolmap.Reconstruction(scratch)
        except (ValueError, IndexError, RuntimeError) as error:
            raise _damaged(
                images_file, f"it does not fit {cameras_file.name} and {points_file.name}: {error}"
            ) from error

    lenses = {number: _lens(camera, cameras_file) for number, camera in reconstruction.cameras.items()}
    shots = []
    for image in reconstruction.images.values():
        name, pose = tidy_name(names[int(image.name)]), image.cam_from_world()
        length = np.linalg.norm(pose.rotation.quat)
        if not (np.isfinite(pose.matrix()).all() and abs(length - 1) < 0.1):
            raise _damaged(images_file, f"the pose of {name} is not a rotation and a position")
        pose.rotation.normalize()
        shots.append(Shot(name, lenses[image.camera_id], pose.matrix()))

    if not reconstruction.num_points3D() and (model / "points3D.ply").is_file():
        return shots, read_points(model / "points3D.ply")
    numbers, points = np.array(list(reconstruction.points3D)), list(reconstruction.points3D.values())
    columns = np.array([point.xyz for point in points]), np.array([point.color for point in points]) / 255
    return shots, np.column_stack(columns).reshape(-1, 6)[np.argsort(numbers)]


def _suffix(folder: Path) -> str | None:
    """Binary is preferred, and half a model counts, so that the missing half is reported."""
    present = {
        suffix: sum((folder / f"{part}{suffix}").is_file() for part in ("cameras", "images"))
        for suffix in (".bin", ".txt")
    }
    return max(present, key=present.__getitem__) if any(present.values()) else None


def _lens(camera: Any, source: Path) -> Lens:
    size = camera.width, camera.height
    if camera.is_spherical():
        lens = Lens.from_panorama(size)
    else:
        is_pinhole = camera.is_undistorted() and not camera.is_perspective_fisheye()
        focal = camera.focal_length_x, camera.focal_length_y
        principal_point = camera.principal_point_x, camera.principal_point_y
        lens = Lens(size, focal, principal_point, None if is_pinhole else camera.img_from_cam)
    if not (np.isfinite(camera.params).all() and lens.is_valid):
        raise _damaged(source, f"camera {camera.camera_id} has an impossible size or parameter")
    return lens


def _damaged(path: Path, reason: str) -> EaglesError:
    return EaglesError(
        f"{path} cannot be used ({reason}); copy it again, or export the model again from COLMAP"
    )


@cache
def _parameter_counts() -> dict[str | int, int]:
    """By camera model's name, and by its number."""
    pycolmap, counts = import_pycolmap(), {}
    for name, model in pycolmap.CameraModelId.__members__.items():
        if model.value >= 0:
            counts[name] = counts[model.value] = len(
                pycolmap.Camera.create_from_model_id(1, model, 1, 1, 1).params
            )
    return counts


def _checked_cameras(path: Path) -> bytes:
    if path.suffix == ".txt":
        cameras = []
        for number, line in _text_records(path):
            with _reading_line(path, number, "ID MODEL WIDTH HEIGHT and that model's parameters"):
                identifier, model, width, height, *parameters = line.split()
                types = (int, str, int, int, *[float] * _parameter_counts()[model])
                cameras.append(_respelt([identifier, model, width, height, *parameters], types) + "\n")
        return "".join(cameras).encode()
    with _binary_records(path) as (content, count):
        end = COUNT.size
        for _ in range(count):
            end += (
                CAMERA_BYTES
                + PARAMETER_BYTES * _parameter_counts()[struct.unpack_from("<i", content, end + 4)[0]]
            )
        _check_end(content, end)
        return content[:]


def _checked_images(path: Path) -> tuple[bytes, list[str]]:
    """In the copy, each photo is named by its place in the list of names."""
    records: list[bytes] = []
    names: list[str] = []
    if path.suffix == ".txt":
        for number, line in _text_records(path, lines_each=2):
            with _reading_line(path, number, "ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"):
                *fields, name = line.split(maxsplit=9)
                records.append(f"{_respelt(fields, (int, *[float] * 7, int))} {len(names)}\n\n".encode())
                names.append(name)
        check_photo_count(len(names), path)
        return b"".join(records), names
    with _binary_records(path) as (content, count):
        if count * IMAGE_BYTES < len(content):
            check_photo_count(count, path)
        start = COUNT.size
        for index in range(count):
            name_end = content.find(b"\0", start + IMAGE_BYTES)
            if name_end < 0:
                raise EOFError
            names.append(content[start + IMAGE_BYTES : name_end].decode(errors="surrogateescape"))
            records.append(content[start : start + IMAGE_BYTES] + b"%d\0" % index + COUNT.pack(0))
            start = name_end + 1 + COUNT.size + KEYPOINT_BYTES * COUNT.unpack_from(content, name_end + 1)[0]
        _check_end(content, start)
    return COUNT.pack(count) + b"".join(records), names


def _checked_points(path: Path) -> bytes:
    if not path.exists():
        return b"" if path.suffix == ".txt" else COUNT.pack(0)
    if path.suffix == ".txt":
        points = []
        for number, line in _text_records(path):
            with _reading_line(path, number, "ID X Y Z R G B ERROR"):
                fields = line.split(maxsplit=8)[:8]
                point = _respelt(fields, (int, float, float, float, int, int, int, float))
                if "nan" not in point and "inf" not in point:
                    points.append(point + "\n")
        return "".join(points).encode()
    with _binary_records(path) as (content, count):
        start, records = COUNT.size, []
        for _ in range(count):
            end = start + POINT_BYTES
            records.append(content[start:end])
            start = end + COUNT.size + TRACK_BYTES * COUNT.unpack_from(content, end)[0]
        _check_end(content, start)
    return COUNT.pack(count) + COUNT.pack(0).join([*records, b""])


@contextmanager
def _binary_records(path: Path) -> Iterator[tuple[mmap.mmap, int]]:
    """The file's bytes, and how many records it declares."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content, COUNT.unpack_from(content)[0]
    except FileNotFoundError as error:
        raise _damaged(path, "it is missing") from error
    except (struct.error, EOFError, KeyError, OverflowError, ValueError) as error:
        raise _damaged(path, "it is empty, cut short or damaged") from error


def _check_end(content: mmap.mmap, end: int) -> None:
    if end != len(content):
        raise EOFError


def _text_records(path: Path, lines_each: int = 1) -> Iterator[tuple[int, str]]:
    """Each record's first line, with its number. The count in COLMAP's header shows a file cut short."""
    declared, found, line = 0, 0, ""
    try:
        with path.open(encoding="utf-8-sig") as file:
            expects_keypoints = False
            for number, line in enumerate(file, 1):
                if header := re.match(r"# Number of \w+: (\d+)", line):
                    declared = int(header[1])
                elif not line.strip() or line.lstrip().startswith("#"):
                    continue
                elif expects_keypoints and _is_keypoints(line):
                    expects_keypoints = False
                else:
                    found += 1
                    expects_keypoints = lines_each == 2
                    yield number, line.strip()
    except FileNotFoundError as error:
        raise _damaged(path, "it is missing") from error
    except UnicodeError as error:
        raise EaglesError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    # People delete lines by hand and leave the header, but then the last line is whole.
    if found < declared and (not found or not line.endswith("\n")):
        raise _damaged(path, f"it is cut short, with {found:,} of {declared:,} entries")
    if found < declared:
        logger.warning("%s has %d of the %d entries that its header declares", path, found, declared)
    if not found and path.stem != "points3D":
        raise _damaged(path, "it is empty")
    if not line:  # as COLMAP's recipe for known poses leaves it
        logger.warning("%s is empty, so the scene starts without its points", path)


def _is_keypoints(line: str) -> bool:
    """Tools that write no keypoints often leave out their line too, so position alone does not tell."""
    fields = line.split(maxsplit=12)[:12]
    return len(fields) % 3 == 0 and all(re.fullmatch(r"[-+.\deE]+", field) for field in fields)


def _respelt(fields: list[str], types: tuple[type, ...]) -> str:
    return " ".join(str(kind(field)) for kind, field in zip(types, fields, strict=True))


@contextmanager
def _reading_line(path: Path, number: int, expected: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError) as error:
        raise _damaged(path, f"line {number} is not {expected}") from error
