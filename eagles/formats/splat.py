"""antimatter15's `.splat`: 32 bytes a Gaussian, with no header and no harmonics."""

from pathlib import Path

import numpy as np
from torch.nn.functional import logsigmoid

from eagles.files import marks
from eagles.formats.packing import (
    Columns,
    base_from_colours,
    check_count,
    check_filled,
    joined,
    logits_from_bytes,
    packed,
    to_bytes,
    warn_of_clipping,
)
from eagles.model.gaussians import Splats

ROW = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("rotation", "u1", 4)])
SAMPLE = 4096  # rows


def write(splats: Splats, path: Path) -> None:
    gaussians = splats.gaussians
    # Viewers draw while they download, so the Gaussians that show most go first.
    prominence = gaussians.log_scales.sum(dim=1) + logsigmoid(gaussians.opacity_logits)
    rows, has_harmonics, too_bright = packed(gaussians, _pack, np.argsort(-prominence.numpy()))
    warn_of_clipping(has_harmonics, "their harmonics left out")
    warn_of_clipping(too_bright, "colours clipped to white")  # renderers clamp colours at black anyway
    content = rows.view(np.uint8)
    for place, letter in zip(marks.SPLAT_PLACES, marks.NAME.encode()):
        content[place : place + 1] = letter  # one Gaussian has no room for it all
    path.write_bytes(content.data)


def _pack(columns: Columns) -> list[np.ndarray]:
    rows = np.empty(len(columns.positions), ROW)
    rows["position"] = columns.positions
    rows["scale"] = np.exp(columns.log_scales)
    rows["rgba"] = np.hstack([to_bytes(columns.colours * 255), columns.opacity_bytes])
    rows["rotation"] = to_bytes(columns.rotations * 128 + 128)
    return [rows, columns.higher.any(axis=1), (columns.colours > 1 + 1 / 255).any(axis=1)]


def read(path: Path) -> Splats:
    count, spare = divmod(path.stat().st_size, ROW.itemsize)
    if spare:
        raise ValueError(f"its size is not a multiple of {ROW.itemsize} bytes")
    check_count(count)
    rows = np.memmap(path, ROW, "r")
    # With no header, this is the only sign that the file is something else.
    sample = rows[:SAMPLE]
    lengths = np.linalg.norm(sample["rotation"] / 128 - 1, axis=1)
    if (sample["scale"] < 0).mean() > 0.1 or np.median(abs(lengths - 1)) > 0.1:
        raise ValueError("its rows are not Gaussians")
    check_filled(rows, ROW.itemsize)
    return Splats(joined(count, lambda batch: _unpack(rows[batch]).gaussians()))


def _unpack(rows: np.ndarray) -> Columns:
    return Columns(
        rows["position"],
        np.log(rows["scale"]),
        rows["rotation"] / np.float32(128) - 1,
        logits_from_bytes(rows["rgba"][:, 3:]),
        base_from_colours(rows["rgba"][:, :3] / np.float32(255)),
        np.empty((len(rows), 0)),
    )
