"""How many Gaussians there is memory for."""

import functools
import logging
from pathlib import Path

import psutil
import torch

from eagles.training.state import State

log = logging.getLogger(__name__)

PEAK_BYTES = 2200  # for each Gaussian, while rows are edited, rounded or saved
HELD_BYTES = 900  # of that, what stays between such moments
RESERVE = 300_000_000  # bytes, for pictures and scoring
CONTROL_GROUP = Path("/sys/fs/cgroup")


def most_that_fit(state: State) -> int:
    """Never fewer than there are."""
    count = (spare_bytes(state.latents.device) - RESERVE + HELD_BYTES * len(state)) // PEAK_BYTES
    if count <= len(state):
        _warn()
    return max(count, len(state))


def spare_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    spare, process = [psutil.virtual_memory().available], psutil.Process()
    if psutil.LINUX:  # where a container or a batch system can allow less than the machine has
        used = process.memory_info()
        if (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            spare.append(addresses - used.vms)
        own = CONTROL_GROUP / Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip("/\n")
        limits = [
            file.read_text().strip() for at in (own, *own.parents) if (file := at / "memory.max").exists()
        ]
        spare += [int(limit) - used.rss for limit in limits if limit.isdigit()]
    return min(spare)


@functools.cache
def _warn() -> None:
    log.warning("Memory is short, so the number of Gaussians has stopped growing")
