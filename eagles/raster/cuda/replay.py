"""Running a training step as a CUDA graph. Launching its kernels one by one takes longer than they do."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from eagles.raster.cuda.room import Room

CHECK_EVERY = 32  # calls; each check of the room waits for the GPU
MOST_RECORDINGS = 16  # photos of more sizes than this take the slow way


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]  # the copies that it reads


class Replay:
    """Calls plainly the first time that arguments have some shapes, and records the second time."""

    def __init__(self, room: Room) -> None:
        self._room, self._calls = room, 0
        self._epoch: Hashable = None
        self._recordings: dict[Hashable, Recording | None] = {}
        self._stream = torch.cuda.Stream()
        self._newest: torch.cuda.CUDAGraph | None = None  # it keeps the memory that all the graphs share

    def __call__(self, step: Callable[..., None], tables: Sequence[Tensor], arguments: tuple) -> None:
        self._calls += 1
        epoch = id(step), *[(table.data_ptr(), table.shape) for table in tables]
        if epoch != self._epoch or (self._calls % CHECK_EVERY == 0 and self._room.grow()):
            self._epoch, self._recordings = epoch, {}
        leaves = list(_leaves(arguments))
        shapes = tuple([(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in leaves])
        recording = self._recordings.get(shapes)
        if recording is None:
            if shapes not in self._recordings or sum(map(bool, self._recordings.values())) >= MOST_RECORDINGS:
                self._recordings[shapes] = None
                step(*_on(tables[0].device, arguments))
                return
            recording = self._recordings[shapes] = self._record(step, _on(tables[0].device, arguments))
        for copy, tensor in zip(recording.inputs, _tensors(leaves)):
            copy.copy_(tensor, non_blocking=True)
        recording.graph.replay()

    def _record(self, step: Callable[..., None], arguments: tuple) -> Recording:
        if self._room.grow():
            self._recordings.clear()
        # torch cannot free its cache while recording. `torch.cuda.graph` always does so first, which is slow.
        if torch.cuda.mem_get_info()[0] < torch.cuda.memory_reserved():
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream), self._room.fixed():
            graph.capture_begin(
                self._newest.pool() if self._newest else None, capture_error_mode="thread_local"
            )
            try:
                step(*arguments)
            finally:
                graph.capture_end()
        self._newest = graph
        return Recording(graph, _tensors(list(_leaves(arguments))))


def _leaves(tree: tuple) -> Iterator[Any]:
    for branch in tree:
        if isinstance(branch, tuple):
            yield from _leaves(branch)
        else:
            yield branch


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _on(device: torch.device, tree: Any) -> Any:
    """With a copy of each tensor."""
    if isinstance(tree, Tensor):
        return tree.to(device, non_blocking=True, copy=True)
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_on(device, branch) for branch in tree)
    return tree
