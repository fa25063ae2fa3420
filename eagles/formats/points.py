"""Gaussians' centres as a `.ply` of coloured points, for tools that know no splats."""

from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement

from eagles.files import marks
from eagles.formats.packing import Columns, packed, to_bytes
from eagles.model.gaussians import Splats

NAMES = "x", "y", "z", "red", "green", "blue", "alpha"


def write(splats: Splats, path: Path) -> None:
    """A recentred scene goes back to the input's frame, in doubles."""
    origin = splats.staging.origin

    def pack(columns: Columns) -> list[np.ndarray]:
        positions = columns.positions + np.array(origin) if any(origin) else columns.positions
        return [*positions.T, *to_bytes(columns.colours * 255).T, *columns.opacity_bytes.T]

    fields = packed(splats.gaussians, pack)
    rows = np.rec.fromarrays(fields, [(name, field.dtype) for name, field in zip(NAMES, fields)])
    vertices = PlyElement.describe(rows, "vertex")
    PlyData([vertices], byte_order="<", comments=[marks.COMMENT]).write(path)
