"""Inigo Quilez's two fixed layouts: 50 bits for a round splat and 64 for an elliptical one."""

import numpy as np

from eagles.image.canvas import ANGLE, COLOUR, LENGTH, SPLAT_FLOATS, THICKNESS, X, Y
from eagles.image.painting import Size
from eagles.maths.kernels import inlined

ROUND_BITS = np.array([9, 9, 8, 8, 8, 8])  # x, y, size, red, green, blue
ELLIPTICAL_BITS = np.array([9, 9, 8, 8, 8, 8, 7, 7])  # x, y, two sizes, angle, green, red and blue less green
SIZE_STEPS = 44  # an octave, up from half a pixel


def field_bits(elliptical: bool) -> np.ndarray:
    return ELLIPTICAL_BITS if elliptical else ROUND_BITS


@inlined
def expand(fields: np.ndarray, size: Size, splat: np.ndarray) -> None:
    """Fills in a splat from its six or eight integers."""
    splat[X], splat[Y] = (fields[0] + 0.5) * size[0] / 512, (fields[1] + 0.5) * size[1] / 512
    splat[LENGTH] = fields[2] / SIZE_STEPS - 1
    if len(fields) == len(ROUND_BITS):
        splat[THICKNESS], splat[ANGLE] = splat[LENGTH], 0.0
        splat[COLOUR], splat[COLOUR + 1], splat[COLOUR + 2] = fields[3], fields[4], fields[5]
    else:
        splat[THICKNESS], splat[ANGLE] = fields[3] / SIZE_STEPS - 1, fields[4] / 256
        splat[COLOUR] = min(max(fields[5] + 2 * (fields[6] - 64), 0), 255)
        splat[COLOUR + 1] = fields[5]
        splat[COLOUR + 2] = min(max(fields[5] + 2 * (fields[7] - 64), 0), 255)


def _bit_places(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each bit of a splat, its field and its place in that field, the highest first."""
    return np.arange(len(bits)).repeat(bits), np.concatenate([np.arange(count)[::-1] for count in bits])


def payload_from_fields(fields: np.ndarray, elliptical: bool) -> bytes:
    owner, place = _bit_places(field_bits(elliptical))
    return np.packbits(fields[:, owner] >> place & 1).tobytes()


def splats_from_payload(payload: bytes, elliptical: bool, size: Size) -> np.ndarray:
    owner, place = _bit_places(field_bits(elliptical))
    count = 8 * len(payload) // len(owner)
    stream = np.unpackbits(np.frombuffer(payload, np.uint8), count=count * len(owner)).reshape(
        count, len(owner)
    )
    fields = (stream.astype(np.int64) << place) @ (owner[:, None] == np.unique(owner))
    splats = np.empty((count, SPLAT_FLOATS))
    for row, splat in zip(fields, splats):
        expand(row, size, splat)
    return splats
