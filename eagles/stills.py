"""Writing PNGs and JPEGs, but never over a photo."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from eagles.errors import EaglesError
from eagles.files import replacing

ENDINGS = ".png", ".jpg", ".jpeg"
SOFTWARE = "eagles"  # in each picture, to tell ours from a photo of the same name


def write_still(path: Path, pixels: np.ndarray) -> None:  # [H, W, 3] uint8
    check_replaceable(path)
    tags = PngInfo()
    tags.add_text("Software", SOFTWARE)
    with replacing(path) as scratch:
        Image.fromarray(pixels).save(
            scratch, pnginfo=tags, compress_type=zlib.Z_RLE, comment=SOFTWARE, quality=95, subsampling=0
        )


def check_replaceable(path: Path) -> None:
    with suppress(FileNotFoundError, UnidentifiedImageError), Image.open(path) as picture:
        if picture.info.get("Software") != SOFTWARE and picture.info.get("comment") != SOFTWARE.encode():
            raise EaglesError(f"{path} is a picture that eagles did not make; choose another --out")
