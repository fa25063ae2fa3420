"""Choosing a few values or rows to stand for many."""

import math

import numpy as np
import torch
from torch import Tensor

from eagles.formats.packing import BATCH

SAMPLE = 1 << 18  # values that a codebook is fitted to, and rows that centres are
KMEANS_ROUNDS = 6
DISTANCES_AT_ONCE = 1 << 20


def fit_codebook(values: np.ndarray, size: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Ascending levels, [size], and each value's index among them, as uint8."""
    sample = values.ravel()[
        np.random.default_rng(0).integers(values.size, size=min(SAMPLE, 16 * values.size))
    ]
    sample = np.sort(np.append(sample, [values.min(), values.max()]).astype(np.float64))
    levels = np.unique(sample)
    if len(levels) > size:
        # Squared error is least when levels are as dense as the cube root of the values' density.
        marks = sample[np.linspace(0, len(sample) - 1, 4 * size).astype(int)]
        measure = np.append(0, np.cumsum(np.diff(marks) ** (2 / 3)))
        edges = np.interp(np.linspace(0, measure[-1], size + 1)[1:-1], measure, marks)
        cells = np.searchsorted(edges, sample)
        counts = np.bincount(cells)
        levels = np.bincount(cells, sample)[counts > 0] / counts[counts > 0]
    indices = np.searchsorted(((levels[1:] + levels[:-1]) / 2).astype(np.float32), values)
    return np.pad(levels, (0, size - len(levels)), mode="edge"), indices.astype(np.uint8)


def fit_palette(rows: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """At most `size` centres, [P, D], and each row's index among them, [N].

    k-means in two levels, which costs the square root of what one level would.
    """
    generator = torch.Generator().manual_seed(0)
    # Rows decoded from latents repeat. A random projection tells them apart without sorting whole rows.
    direction = torch.rand(rows.shape[1], generator=generator)
    keys = torch.cat([(batch * direction).sum(dim=1, dtype=torch.float64) for batch in rows.split(BATCH)])
    _, distinct, copies, counts = map(torch.from_numpy, np.unique(keys.numpy(), True, True, True))
    if len(distinct) <= size:
        return rows[distinct], copies

    weights = counts.float()
    coarse_centres, coarse_labels = _kmeans(rows, distinct, weights, math.isqrt(size), generator)
    groups = coarse_labels.argsort().split(coarse_labels.bincount().tolist())
    spare = size - len(coarse_centres)
    palette, labels, used = [], torch.empty_like(coarse_labels), 0
    for group in filter(len, groups):
        share = 1 + spare * len(group) // len(distinct)
        centres, members = _kmeans(rows, distinct[group], weights[group], share, generator)
        palette.append(centres)
        labels[group] = used + members
        used += len(centres)
    return torch.cat(palette), labels[copies]


def _kmeans(
    table: Tensor, rows: Tensor, weights: Tensor, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Of those rows of the table."""
    centres = table[rows[torch.randperm(len(rows), generator=generator)[:count]]]
    stride = math.ceil(len(rows) / SAMPLE)
    sample, weights = table[rows[::stride]], weights[::stride]
    for _ in range(KMEANS_ROUNDS):
        labels = _nearest(sample, centres)
        totals = labels.bincount(weights, len(centres))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, labels, sample * weights[:, None])
        centres = torch.where(totals > 0, sums / totals, centres)
    if stride > 1:
        labels = torch.cat([_nearest(table[batch], centres) for batch in rows.split(BATCH)])
    return centres, labels


def _nearest(rows: Tensor, centres: Tensor) -> Tensor:  # [N, D], [P, D] -> [N]
    half_squares, batches = centres.square().sum(dim=1) / 2, rows.split(DISTANCES_AT_ONCE // len(centres))
    scores = (torch.addmm(half_squares, batch, centres.T, alpha=-1) for batch in batches)
    return torch.from_numpy(np.concatenate([score.numpy().argmin(axis=1) for score in scores]))
