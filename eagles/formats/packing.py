"""What the formats share: columns as arrays, and the ways they are squeezed into integers."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, logit

from eagles.maths.harmonics import base_from_rgb, rgb_from_base
from eagles.model.gaussians import MAX_GAUSSIANS, Gaussians, Metadata

log = logging.getLogger(__name__)

OTHER_THREE = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
BATCH = 8192  # rows that are worked on at once, so that temporary arrays are small whatever the scene
LOG_LIMIT = 30.0  # formats that store 0 or 1 give infinite log scales and logits
COMPRESSED_ZEROS = 1024  # bytes; zstd leaves no run of zeros as long as this
SCORING = "holdout", "max_width"


@dataclass(frozen=True, eq=False)
class Columns:
    """The attributes of `Gaussians`, in numpy."""

    positions: np.ndarray  # [N, 3]
    log_scales: np.ndarray  # [N, 3]
    rotations: np.ndarray  # [N, 4] wxyz
    opacity_logits: np.ndarray  # [N, 1]
    base: np.ndarray  # [N, 3] band 0
    higher: np.ndarray  # [N, 3 (K - 1)] RGB fastest

    @classmethod
    def of_table(cls, table: np.ndarray) -> Self:
        return cls(*np.split(table, [3, 6, 10, 11, 14], axis=1))

    def gaussians(self) -> Gaussians:
        return Gaussians(
            torch.from_numpy(np.concatenate(list(vars(self).values()), axis=1, dtype=np.float32))
        )

    @property
    def colours(self) -> np.ndarray:  # [N, 3] RGB, not clamped
        return rgb_from_base(torch.from_numpy(self.base)).numpy()

    @property
    def opacity_bytes(self) -> np.ndarray:  # [N, 1]
        return to_bytes(expit(self.opacity_logits) * 255)


def _in_batches(count: int, work: Callable[[slice], Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Each table that `work` gives for a run of rows, joined over all `count` of them."""
    tables: list[np.ndarray] = []
    for start in range(0, max(count, 1), BATCH):
        parts = work(rows := slice(start, min(start + BATCH, count)))
        tables = tables or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
        for table, part in zip(tables, parts):
            table[rows] = part
    return tables


def packed(
    gaussians: Gaussians, pack: Callable[[Columns], Sequence[np.ndarray]], order: np.ndarray | None = None
) -> list[np.ndarray]:
    """Tables with a row for each Gaussian. `pack` gets batches of them, `limited` and with unit rotations."""
    attributes = gaussians.attributes.numpy()

    def work(rows: slice) -> Sequence[np.ndarray]:
        table = attributes[rows].copy() if order is None else attributes[order[rows]]
        batch = limited(Gaussians(torch.from_numpy(table)))
        batch.rotations.div_(batch.rotations.norm(dim=1, keepdim=True))
        return pack(Columns.of_table(table))

    return _in_batches(len(gaussians), work)


def joined(count: int, batch: Callable[[slice], Gaussians], antialiased: bool = False) -> Gaussians:
    """`count` Gaussians, from a function that gives any run of them."""
    (attributes,) = _in_batches(count, lambda rows: [batch(rows).attributes.numpy()])
    return Gaussians(torch.from_numpy(attributes), antialiased)


def limited(gaussians: Gaussians) -> Gaussians:
    """Clamps them in place."""
    gaussians.log_scales.clamp_(-LOG_LIMIT, LOG_LIMIT)
    gaussians.opacity_logits.clamp_(-LOG_LIMIT, LOG_LIMIT)
    return gaussians


def base_from_colours(colours: np.ndarray) -> np.ndarray:
    return base_from_rgb(torch.from_numpy(colours)).numpy()


def logits_from_bytes(opacities: np.ndarray) -> np.ndarray:
    return logit(opacities / np.float32(255))


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def check_count(count: int) -> None:
    if not 0 <= count <= MAX_GAUSSIANS:
        raise ValueError(f"it claims {count:,} Gaussians, and the limit is {MAX_GAUSSIANS:,}")


def has_blank(content: bytes | np.ndarray, zeros: int) -> bool:
    """A run of so many zero bytes, which is what an interrupted download or copy leaves."""
    words = np.frombuffer(content, np.uint64, memoryview(content).nbytes // 8)
    return bytes(zeros // 8) in (words != 0).tobytes()


def check_filled(content: bytes | np.ndarray, zeros: int) -> None:
    if has_blank(content, zeros):
        raise ValueError("part of it is blank, as after an interrupted download")


def warn_of_clipping(beyond: np.ndarray, what: str) -> None:  # [N] bool
    """For harmonics, which are orthonormal, clipping each gives the nearest colours over all directions."""
    if count := np.count_nonzero(beyond):
        log.warning(f"{count:,} of {len(beyond):,} Gaussians had {what}; a plain .ply or a .sog keeps them")


def pack_fields(fields: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:  # [N, F] -> [N] uint32
    """The first field takes the highest bits."""
    words = np.zeros(len(fields), np.uint32)
    for field, width in zip(fields.T, widths):
        words = words << width | field.astype(np.uint32)
    return words


def unpack_fields(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:  # [N] -> [N, F] uint16
    shifts = sum(widths) - np.cumsum(widths)
    fields = [words >> int(shift) & (1 << width) - 1 for shift, width in zip(shifts, widths)]
    return np.stack(fields, axis=1).astype(np.uint16)


def drop_largest(quaternions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of unit quaternions: which component is largest, [N], and the others stretched to [-1, 1], [N, 3]."""
    largest = np.abs(quaternions).argmax(axis=1)
    signs = np.sign(np.take_along_axis(quaternions, largest[:, None], axis=1))
    others = np.take_along_axis(quaternions, OTHER_THREE[largest], axis=1)
    return largest, (others * signs * math.sqrt(2)).clip(-1, 1)


def restore_largest(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = others.astype(np.float32) / math.sqrt(2)
    missing = np.sqrt((1 - np.square(others).sum(axis=1, keepdims=True)).clip(0))
    quaternions = missing.repeat(4, axis=1)
    np.put_along_axis(quaternions, OTHER_THREE[largest], others, axis=1)
    return quaternions


def shares_of(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """How far each value lies from its low to its high."""
    return (values - lows) / np.where(highs > lows, highs - lows, 1)


def neighbourly_order(gaussians: Gaussians) -> np.ndarray:  # [N]
    """Rows in the order of a k-d tree's leaves, so that runs of them lie close together."""
    from scipy.spatial import KDTree

    return KDTree(gaussians.positions.numpy(), leafsize=2, balanced_tree=False).indices.copy()  # is read-only


def spatial_parts(gaussians: Gaussians, most: int) -> list[np.ndarray]:
    """The rows of equal parts, each of at most `most` Gaussians, as halving a k-d tree's cells gives them."""
    from scipy.spatial import KDTree

    positions = gaussians.positions.numpy(force=True)
    count = 1 << (math.ceil(len(positions) / most) - 1).bit_length()
    # Or a sky would be the widest thing in any direction, and a town be cut into storeys.
    low, high = np.quantile(positions[:: len(positions) // BATCH + 1], [0.1, 0.9], axis=0)
    tree = KDTree(positions.clip(2 * low - high, 2 * high - low), leafsize=len(positions) // count + 1)
    return np.array_split(tree.indices.copy(), count)


def scoring_of(metadata: Metadata) -> dict[str, int]:
    """What a file without cameras needs, to be scored as its run is."""
    return {name: value for name in SCORING if (value := getattr(metadata, name)) is not None}


def metadata_of(origin: tuple[float, float, float], scoring: Mapping[str, Any]) -> Metadata:
    holdout, max_width = (int(scoring[name]) if name in scoring else None for name in SCORING)
    return Metadata(origin=origin, max_width=max_width, holdout=holdout)
