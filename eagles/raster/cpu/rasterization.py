"""The kernels strung together: one picture forward, and back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eagles.errors import EaglesError
from eagles.maths.kernels import Function
from eagles.maths.lanes import WIDTH
from eagles.model.gaussians import BASE_COLOUR
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster.contract import POSE, RowUpdate, Viewpoint
from eagles.raster.cpu import chunks, tiles
from eagles.raster.cpu.decode import BIAS, ROUNDED, find_spans
from eagles.raster.cpu.layout import HARMONICS, MAX_COLUMNS, TILE
from eagles.raster.fused import Gradients, refuse_too_many, space_of

SMALLEST_CHUNK, MOST_CHUNKS = 2048, 256

NO_TABLE = np.empty((0, 0), np.float32)
NO_ROW = np.empty(0, np.float32)


class Cutoffs(NamedTuple):
    """A block of pixels is finished once none of them has more transmittance than this."""

    drawing: float
    learning: float


EXACT = Cutoffs(0, 0)
TRAINING = Cutoffs(1 / 256, 1 / 64)  # the first is less than a photo's one level


def as_array(tensor: Tensor | None) -> np.ndarray:
    return NO_TABLE if tensor is None else tensor.detach().contiguous().numpy()


class Buffers:
    """Arrays that start on a cache line and are used again, which spares a step its page faults."""

    def __init__(self) -> None:
        self._memory: dict[str, np.ndarray] = {}

    def get(self, name: str, shape: Sequence[int], dtype: type = np.float32) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._memory or len(self._memory[name]) < size:
            raw = np.empty(size + size // 4 + 64, np.uint8)
            self._memory[name] = raw[-raw.ctypes.data % 64 :]
        return self._memory[name][:size].view(dtype).reshape(shape)


class CpuRasterization:
    def __init__(
        self,
        model: LatentGaussians,
        viewpoint: Viewpoint,
        buffers: Buffers,
        with_alpha: bool = False,
        with_depth: bool = False,
        cutoffs: Cutoffs = EXACT,
    ) -> None:
        self._cutoffs = cutoffs
        self._model, self._numbers, self._buffers = model, viewpoint.numbers, buffers
        self._table = as_array(model.latents)
        self._setting = np.concatenate([as_array(viewpoint.numbers), space_of(model)], dtype=np.float32)
        held = (len(model.decoder.bias) - BASE_COLOUR.start) // 3
        self._setting[HARMONICS] = min(self._setting[HARMONICS], held)
        self._decoder = _packed(model.decoder)
        self._spans = find_spans(self._decoder)
        count, size = len(model), (viewpoint.height, viewpoint.width)
        self._chunk_size = max(SMALLEST_CHUNK, math.ceil(count / MOST_CHUNKS))
        self._chunks = max(1, math.ceil(count / self._chunk_size))
        outputs = (
            buffers.get("image", (*size, 3)),
            buffers.get("alpha", size) if with_alpha else NO_TABLE,
            buffers.get("depth", size) if with_depth else NO_TABLE,
        )
        self.image, self.alpha, self.depth = map(torch.from_numpy, outputs)

        splats = buffers.get("splats", (count, WIDTH))
        self._rows = buffers.get("rows", (count,), np.int32)
        self._visible = np.empty(self._chunks, np.int64)
        grid = buffers.get(
            "segments", (self._chunks + 1, *(math.ceil(side / TILE) for side in size)), np.int64
        )
        self._for_chunks(chunks.project_chunk, *self._scene(), splats, self._rows, self._visible, grid)
        self._segments = grid.reshape(len(grid), -1)
        pairs = chunks.lay_out_pairs(self._segments)
        refuse_too_many(pairs)
        self._members = buffers.get("members", (pairs,), np.int32)
        keys, blocks = buffers.get("keys", (pairs,), np.int64), buffers.get("blocks", (pairs,), np.int64)
        self._for_chunks(chunks.bin_chunk, splats, self._visible, grid.copy(), self._members, keys)
        self._tiles = self._segments.shape[1], splats, self._segments, self._members, keys, blocks
        tiles.blend_tile(*self._tiles, self._setting, *outputs, np.float32(cutoffs.drawing))

    def backward(
        self,
        d_image: Tensor,
        d_alpha: Tensor | None = None,
        d_depth: Tensor | None = None,
        update: RowUpdate | None = None,
        statistics: Tensor | None = None,
        d_latents: Tensor | None = None,
    ) -> Gradients:
        blended = self._buffers.get("blended", self._members.shape, np.bool_)
        pair_sums = self._buffers.get("pair sums", (len(self._members), WIDTH))
        splat_sums = self._buffers.get("splat sums", (len(self._table), WIDTH))
        outputs = map(as_array, (self.image, d_image, self.alpha, d_alpha, self.depth, d_depth))
        tiles.blend_tile_backward(
            *self._tiles, *outputs, blended, pair_sums, np.float32(self._cutoffs.learning)
        )
        self._for_chunks(
            chunks.sum_chunk, self._visible, self._segments, self._members, blended, pair_sums, splat_sums
        )

        decoder, pose = self._model.decoder, self._numbers
        learns = decoder.weight.requires_grad or decoder.bias.requires_grad
        d_decoders = np.zeros((self._chunks, (BIAS + 1) * learns, MAX_COLUMNS), np.float32)
        d_poses = np.zeros((self._chunks, WIDTH * pose.requires_grad), np.float32)
        adam: tuple = NO_TABLE, NO_TABLE, NO_ROW, NO_ROW, np.float32(0), NO_TABLE, False
        if update is not None:
            tensors = update.first_moments, update.second_moments, update.rates, update.penalties
            adam = (
                *map(as_array, tensors),
                np.float32(update.settling.item()),
                as_array(update.gradients),
                update.every_row,
            )
        self._for_chunks(
            chunks.backward_chunk, *self._scene(), self._rows, self._visible, splat_sums, *adam,
            as_array(statistics), as_array(d_latents), d_decoders, d_poses,
        )  # fmt: skip
        d_decoder, (latents, attributes) = torch.from_numpy(d_decoders.sum(0)), decoder.weight.shape
        return Gradients(
            d_decoder[:latents, :attributes] if decoder.weight.requires_grad else None,
            d_decoder[BIAS, :attributes] if decoder.bias.requires_grad else None,
            torch.from_numpy(np.pad(d_poses.sum(0)[POSE], (0, len(pose) - POSE.stop)))
            if pose.requires_grad
            else None,
        )

    def _scene(self) -> tuple[np.ndarray, ...]:
        return self._table, self._decoder, self._spans, self._setting

    def _for_chunks(self, job: Function, *arguments: object) -> None:
        job(self._chunks, self._chunk_size, *arguments)


def _packed(decoder: Decoder) -> np.ndarray:
    latents, attributes = decoder.weight.shape
    if max(latents, attributes) > MAX_COLUMNS:
        raise EaglesError(f"a Gaussian can have at most {MAX_COLUMNS} latents, and harmonics up to degree 3")
    packed = np.zeros((MAX_COLUMNS + 2, MAX_COLUMNS), np.float32)
    packed[:latents, :attributes] = as_array(decoder.weight)
    packed[BIAS, :attributes] = as_array(decoder.bias)
    packed[ROUNDED, :latents] = as_array(decoder.rounded)
    return packed
