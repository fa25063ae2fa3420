"""Checking and decoding photo files."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from eagles.capture.lens import Size
from eagles.errors import EaglesError

MAX_MEGAPIXELS = 150
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "PPM", "GIF", "AVIF"]
QUARTER_TURNS = {8: 1, 3: 2, 6: 3}  # by EXIF orientation
JPEG_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
JPEG_END = b"\xff\xd9"

with suppress(ImportError):  # only HEIC photos need it
    import pillow_heif

    pillow_heif.register_heif_opener()
    FORMATS.append("HEIF")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_MEGAPIXELS is the guard


class UnreadablePhotoError(EaglesError):
    pass


def check_photo_size(size: Size, source: Path) -> None:
    if size[0] * size[1] > MAX_MEGAPIXELS * 1e6:
        raise _too_large(source)


def _too_large(source: Path) -> EaglesError:
    return EaglesError(f"{source} is over the limit of {MAX_MEGAPIXELS} megapixels; scale it down")


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            check_photo_size(image.size, path)
            yield image
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise UnreadablePhotoError(f"{path} cannot be read ({error}); restore or remove it") from error


def inspect(path: Path) -> tuple[int, int, int]:
    """The width, height and EXIF's anticlockwise quarter turns of a photo, once it is known to be whole."""
    with opened(path) as image:
        # Reading a PNG's EXIF would decode it.
        has_exif = "exif" in image.info
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_exif else 1
        found = image.width, image.height, QUARTER_TURNS.get(orientation, 0)
        if image.format == "PNG" and not has_exif:
            image.verify()
        elif not (image.format in ("JPEG", "MPO") and _is_whole_jpeg(image, path)):
            image.draft(None, (1, 1))
            image.load()
        return found


def _is_whole_jpeg(image: ImageFile.ImageFile, path: Path) -> bool:
    """Whether one unbroken scan runs to the end marker: far quicker to tell than to decode it."""
    assert image.fp is not None
    scan_start, content = image.fp.tell(), path.read_bytes()
    marker = JPEG_MARKER.search(content, scan_start)
    if marker is None or marker[0] != JPEG_END:
        return False
    with Image.open(io.BytesIO(content[:scan_start] + JPEG_END)) as tables_alone:
        tables_alone.draft("L", (1, 1))
        tables_alone.load()
    return True


def decode(path: Path, size: Size, upright: bool = False) -> np.ndarray:  # [H, W, 3 or 4] uint8
    """RGB, with alpha if any pixel is see-through. EXIF orientation is applied only if `upright`."""
    with opened(path) as image:
        drafted = None if upright else image.draft(None, size)
        picture = _eight_bit(ImageOps.exif_transpose(image) if upright else image)
        if picture.mode == "RGBA" and picture.getchannel("A").getextrema()[0] == 255:
            picture = picture.convert("RGB")
        return np.array(picture.resize(size, Image.Resampling.BICUBIC, drafted[1] if drafted else None))


def decode_mask(path: Path, size: Size, upright: bool = False) -> np.ndarray:  # [H, W] uint8, 0 or 255
    """Black or see-through pixels are 0. Masks of 0 and 1, and noisy JPEG ones, read as they were meant."""
    with opened(path) as image:
        picture = ImageOps.exif_transpose(image) if upright else image
        if picture.mode.startswith("I"):
            levels = np.asarray(picture)
        else:
            levels = np.asarray(picture.convert("RGBA").convert("LA")).min(-1)
        kept = levels > (127 if image.format == "JPEG" else 0)
    share_kept = Image.fromarray(kept).convert("L").resize(size, Image.Resampling.BOX)
    return np.where(np.asarray(share_kept) == 255, np.uint8(255), np.uint8(0))


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = image.point(lambda level: level * 255 + 0.5)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)
