"""The processes that `torchrun` starts. The first leads, and hands out tasks to all, itself among them."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from typing import Any

import torch
import torch.distributed as distributed

from eagles.errors import EaglesError

LEADER = 0
PATIENCE = timedelta(days=7)  # the leader may first have to find poses


class Ranks:
    """One process on its own."""

    count = 1

    def from_leader[Value](self, value: Value) -> Value:
        return value

    def hand_out[Task](self, tasks: Sequence[Task]) -> Iterator[Task]:
        """Each goes to the first rank that is free."""
        return iter(tasks)

    def to_leader[Value](self, value: Value) -> list[Value]:
        """Every rank's, once all have one."""
        return [value]


class Group(Ranks):
    """Only small Python values travel, by way of the hosts, so GPUs need no link of their own."""

    def __init__(self, store: distributed.Store) -> None:
        self.count, self._store, self._lists = distributed.get_world_size(), store, count()

    def from_leader[Value](self, value: Value) -> Value:
        _call(distributed.broadcast_object_list, box := [value], LEADER)
        return box[0]

    def hand_out[Task](self, tasks: Sequence[Task]) -> Iterator[Task]:
        key = f"tasks {next(self._lists)}"
        while (taken := _call(self._store.add, key, 1)) <= len(tasks):
            yield tasks[taken - 1]

    def to_leader[Value](self, value: Value) -> list[Value]:
        values = [value] * self.count
        _call(distributed.gather_object, value, values if distributed.get_rank() == LEADER else None, LEADER)
        return values


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except RuntimeError as error:
        raise EaglesError("another rank has stopped; repeat the command with --resume") from error


ALONE = Ranks()


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or not distributed.is_torchelastic_launched():
        yield ALONE
        return
    if device.type == "cuda":
        if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
            raise EaglesError(f"each rank needs a GPU; lower --nproc-per-node to {torch.cuda.device_count()}")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    store, rank, ranks = next(distributed.rendezvous("env://", timeout=PATIENCE))
    # torchrun's store outlives the ranks that it starts again.
    store = distributed.PrefixStore(f"eagles {os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=PATIENCE)
    yield Group(store)
    distributed.destroy_process_group()
