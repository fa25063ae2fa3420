"""Knowing a scene by what it holds, wherever its files are and however they were decoded."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from eagles.files import write_whole

if TYPE_CHECKING:
    from eagles.model.scene import View

THUMBNAIL_SIDE, THREADS = 6, 4
SAME_LEVEL = 3  # of 255; JPEG decoders, and saving a photo again, change a thumbnail by less
SAME_VIEW = 2e-4  # in radians, shares of a focal length, or spreads of the cameras: a fraction of a pixel

Triple = tuple[float, float, float]
Thumbnail = Annotated[str, Meta(pattern=rf"^[0-9a-f]{{{6 * THUMBNAIL_SIDE**2}}}$")]  # RGB bytes


class Fingerprint(msgspec.Struct, frozen=True):
    """Of one view."""

    rotation: tuple[Triple, Triple, Triple]  # camera from world, by rows
    position: Triple
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy
    size: tuple[int, int]
    thumbnail: Thumbnail


Fingerprints = Mapping[str, Fingerprint]  # by the `key_of` each photo's name


class SceneFingerprints(msgspec.Struct, frozen=True):
    training: dict[str, Fingerprint]
    held_out: dict[str, Fingerprint]
    may_be_trained_on: bool = (
        False  # whether the run began from Gaussians that may have seen the held-out ones
    )
    trained_earlier: list[Thumbnail] = []  # the photos that those Gaussians are known to have seen


def key_of(name: str) -> str:
    """JSON holds only Unicode, and a file's name need not be."""
    return ascii(name)[1:-1]


def fingerprints_of(views: Sequence["View"]) -> dict[str, Fingerprint]:
    with ThreadPoolExecutor(THREADS) as pool:
        return dict(zip((key_of(view.name) for view in views), pool.map(_fingerprint, views)))


def _fingerprint(view: "View") -> Fingerprint:
    camera = view.camera
    return Fingerprint(
        camera.camera_from_world[:3, :3].tolist(),  # type: ignore[arg-type]
        camera.position.tolist(),  # type: ignore[arg-type]
        (*map(float, camera.focal), *map(float, camera.principal_point)),  # type: ignore[arg-type]
        (camera.width, camera.height),
        thumbnail_of(view),
    )


def thumbnail_of(view: "View") -> str:
    import cv2

    photo = (view.uncut or view).load_photo()
    pixels = photo.pixels.numpy()
    for layer in (photo.alpha, photo.mask):
        pixels = pixels if layer is None else pixels * (layer.numpy() > 0)[..., None]
    return cv2.resize(pixels, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA).tobytes().hex()


def look_alike(thumbnail: str, other: str) -> bool:
    return all(abs(a - b) <= SAME_LEVEL for a, b in zip(bytes.fromhex(thumbnail), bytes.fromhex(other)))


def difference(then: Fingerprints, now: Fingerprints, with_cameras: bool = True) -> str | None:
    """The first way in which they are not the same views, in words."""
    if changed := sorted(then.keys() ^ now.keys()):
        return f"other photos ({changed[0]} is {'not among them now' if changed[0] in then else 'new'})"
    positions = [each.position for each in then.values()]
    spread = max((math.dist(position, positions[0]) for position in positions), default=0)
    for name, a in then.items():
        if a.size != now[name].size or not look_alike(a.thumbnail, now[name].thumbnail):
            return f"other photos ({name} has changed)"
        if with_cameras and not _same_camera(a, now[name], spread):
            return f"other cameras (that of {name} has changed)"
    return None


def _same_camera(a: Fingerprint, b: Fingerprint, spread: float) -> bool:
    return (
        max(map(math.dist, a.rotation, b.rotation)) <= SAME_VIEW
        and math.dist(a.position, b.position) <= SAME_VIEW * (spread or math.hypot(*a.position))
        and math.dist(a.intrinsics, b.intrinsics) <= SAME_VIEW * a.intrinsics[0]
    )


def write_fingerprints(path: Path, fingerprints: SceneFingerprints) -> None:
    write_whole(path, msgspec.json.encode(fingerprints))


def read_fingerprints(path: Path) -> SceneFingerprints | None:
    """None if they are missing or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=SceneFingerprints)
    except (FileNotFoundError, ValueError, msgspec.MsgspecError):
        return None
