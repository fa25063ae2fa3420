"""The time and memory that a call or a command takes."""

import ctypes
import gc
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

import eagles
from eagles.errors import EaglesError

LEAST_SECONDS = 0.2  # of timings for one figure
MOST_REPEATS = 50


class Trial(NamedTuple):
    """What is timed. Its generator prepares it off the clock."""

    run: Callable[[], object]
    units: int = 1  # steps or frames, between which the time is shared


Trials = Generator[Trial, None, None]


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median
    fastest: float
    slowest: float
    repeats: int
    cpu_seconds: float | None  # the median, over all threads
    memory_mb: float | None  # a command's peak, or what a call's peak adds to its process
    gpu_mb: float | None = None


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float | None
    peak: int | None = None  # bytes


def summary(samples: Sequence[Sample], memory: int | None = None, gpu_memory: int | None = None) -> Timing:
    seconds = [sample.seconds for sample in samples]
    cpu_seconds = [sample.cpu_seconds for sample in samples if sample.cpu_seconds is not None]
    memory = max((sample.peak for sample in samples if sample.peak), default=memory)
    megabytes = (None if size is None else max(size, 0) / 1e6 for size in (memory, gpu_memory))
    cpu = median(cpu_seconds) if cpu_seconds else None
    return Timing(median(seconds), min(seconds), max(seconds), len(samples), cpu, *megabytes)


def time_trials(trials: Trials, device: torch.device, repeats: int) -> Timing:
    """The first trial only warms up."""
    on_gpu, samples = device.type == "cuda", list[Sample]()
    with closing(trials):
        _clock(next(trials), on_gpu)
        can_tell_peak = _forget_peak()
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        end = time.perf_counter() + LEAST_SECONDS
        while len(samples) < repeats or (time.perf_counter() < end and len(samples) < MOST_REPEATS):
            samples.append(_clock(next(trials), on_gpu))
        peak = _status("VmHWM") if can_tell_peak else None
        gpu_peak = torch.cuda.max_memory_allocated() if on_gpu else None
    # Against what is left afterwards, so that imports and compiled code do not count.
    _forget_peak()
    return summary(
        samples, peak and peak - _status("VmRSS"), gpu_peak and gpu_peak - torch.cuda.memory_allocated()
    )


def _clock(trial: Trial, on_gpu: bool) -> Sample:
    if on_gpu:
        torch.cuda.synchronize()
    start, cpu_start = time.perf_counter(), time.process_time()
    trial.run()
    if on_gpu:
        torch.cuda.synchronize()
    return Sample(
        (time.perf_counter() - start) / trial.units, (time.process_time() - cpu_start) / trial.units
    )


def _forget_peak() -> bool:
    """Hands freed memory back and restarts the process's peak from what remains. Only Linux can."""
    gc.collect(1)
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
            return True
    return False


def _status(field: str) -> int:  # bytes
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def clock_command(command: Sequence[str], variables: Mapping[str, str] | None = None) -> Sample:
    """A command of one string goes to the shell."""
    checkout = [str(Path(eagles.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(checkout), **(variables or {})}
    stopwatch = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stopwatch.py"))]
    done = subprocess.run([*stopwatch, *command], env=environment, capture_output=True, check=False)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
        raise EaglesError(": ".join([f"exit status {done.returncode}", *last_words]))
    return Sample(*json.loads(done.stdout))
