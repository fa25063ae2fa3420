"""The file: a checked header, and one of three payloads. docs/splat-picture-format.md specifies it."""

import math
import struct
import zlib
from pathlib import Path
from typing import get_args

import numpy as np

from eagles.errors import EaglesError
from eagles.image.canvas import COLOUR, LENGTH, THICKNESS
from eagles.image.coding import decode_codes
from eagles.image.lattice import OPPONENT_FROM_RGB, colour_step, splats_from_codes
from eagles.image.layouts import splats_from_payload
from eagles.image.options import Method
from eagles.image.painting import Painting, Size, check_size

MAGIC, VERSION = b"E2D", 1
METHODS = get_args(Method)
PREAMBLE = struct.Struct("<3sBI")  # magic, version, CRC-32 of all that follows
DESCRIPTION = struct.Struct("<B4H3B")  # method, size, canvas size, background
HEADER_BYTES = PREAMBLE.size + DESCRIPTION.size
MAX_BYTES = 2**16
MAX_CANVAS_PIXELS = 2**21


def pack(method: Method, size: Size, canvas_size: Size, background: np.ndarray, payload: bytes) -> bytes:
    body = DESCRIPTION.pack(METHODS.index(method), *size, *canvas_size, *background.astype(int)) + payload
    return PREAMBLE.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def load(path: Path) -> Painting:
    with path.open("rb") as file:
        return unpack(file.read(MAX_BYTES + 1), str(path))


def unpack(content: bytes, name: str = "the file") -> Painting:
    if not content.startswith(MAGIC):
        raise EaglesError(f"{name} is not a splat picture; make one with `eagles image encode`")
    try:
        _, version, checksum = PREAMBLE.unpack_from(content)
        if version != VERSION:
            raise EaglesError(
                f"{name} is of version {version}, not {VERSION}; update eagles, or restore the file"
            )
        if zlib.crc32(content[PREAMBLE.size :]) != checksum:
            raise ValueError("its checksum is wrong")
        return _painting(content)
    except (ValueError, IndexError, struct.error) as error:
        reason = error if isinstance(error, ValueError) else "its header is short or wrong"
        raise EaglesError(f"{name} is damaged ({reason}); restore it, or encode the picture again") from error


def _painting(content: bytes) -> Painting:
    method, width, height, columns, rows, *background = DESCRIPTION.unpack_from(content, PREAMBLE.size)
    size, canvas_size, payload = (width, height), (columns, rows), content[HEADER_BYTES:]
    if not (0 < columns <= width and 0 < rows <= height and math.prod(canvas_size) <= MAX_CANVAS_PIXELS):
        raise ValueError("its size is impossible")
    check_size(size)
    covers = METHODS[method] != "gradient"
    if covers:
        splats = splats_from_payload(payload, METHODS[method] == "elliptical", canvas_size)
    else:
        step = colour_step(payload[0])
        splats = splats_from_codes(decode_codes(payload[1:], canvas_size), step)
        splats[:, COLOUR:] = splats[:, COLOUR:] @ OPPONENT_FROM_RGB
        # A sum has no order, so it is free to be the one in which a prefix is a coarser picture.
        splats = splats[np.argsort(-splats[:, LENGTH] - splats[:, THICKNESS], kind="stable")]
    return Painting(size, canvas_size, np.array(background, float), splats, covers)
