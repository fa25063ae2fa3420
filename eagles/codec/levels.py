"""Dividing a block into chunks: by how telling its Gaussians are, and then in space."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eagles.model.gaussians import BASE_COLOUR, LOG_SCALE, OPACITY_LOGIT, POSITION
from eagles.model.latents import Decoder

CHUNK_ROWS = 32_768
LEVEL_SHARE = 1 / 6  # of the Gaussians up to a level, those that are in the levels before it
FEWEST_ROWS = 2000  # of a level; fewer show too little to be worth their bytes
SAMPLED_ROWS = 4096


class Part(NamedTuple):
    rows: np.ndarray
    level: int
    bounds: tuple[float, ...]  # of the centres: the lowest x, y and z, then the highest


@torch.no_grad()
def divide(table: Tensor, decoder: Decoder) -> list[Part]:
    shapes = torch.addmm(decoder.bias[: BASE_COLOUR.start], table, decoder.weight[:, : BASE_COLOUR.start])
    stored = shapes[:, POSITION].nan_to_num().numpy()
    order = _worth(shapes, decoder).argsort(descending=True, stable=True).numpy()
    if decoder.unweighted.any():  # the finest colours are those that the photos saw most
        order = order[table[:, decoder.unweighted.nonzero()[0, 0]].numpy()[order].argsort(kind="stable")]
    positions = decoder.expanded(shapes)[:, POSITION].nan_to_num().numpy()
    ends = [len(table)]
    while ends[0] * LEVEL_SHARE >= FEWEST_ROWS:
        ends.insert(0, int(ends[0] * LEVEL_SHARE))
    return [
        Part(rows, level, (*positions[rows].min(0).tolist(), *positions[rows].max(0).tolist()))
        for level, own in enumerate(np.split(order, ends[:-1]))
        for rows in _cut(np.sort(own), stored)
    ]


def _worth(shapes: Tensor, decoder: Decoder) -> Tensor:
    """The logarithm of opacity times area, in contracted space."""
    worth = shapes[:, LOG_SCALE].topk(2).values.sum(1)
    worth += torch.nn.functional.logsigmoid(shapes[:, OPACITY_LOGIT.start])
    if decoder.contraction is not None:
        lengths = shapes[:, POSITION].norm(dim=1).clamp(1, 1.999)
        worth += 2 * (lengths * (2 - lengths)).log()
    return worth


def _cut(rows: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
    """Into equal parts, as a k-d tree would."""
    count = -(-len(rows) // CHUNK_ROWS)
    if count <= 1:
        return [rows] * count
    points = positions[rows]
    low, high = np.quantile(points[:: len(points) // SAMPLED_ROWS + 1].astype(float), [0.1, 0.9], axis=0)
    order = points[:, (high - low).argmax()].argsort(kind="stable")
    halves = np.split(rows[order], [len(rows) * (count // 2) // count])
    return [part for half in halves for part in _cut(np.sort(half), positions)]
