"""The one kind of failure that users are expected to meet."""

from collections.abc import Iterator
from contextlib import contextmanager


class EaglesError(Exception):
    """Its message is one line that names the cause and the way out."""


class StoppedError(EaglesError):
    """A run was interrupted. The message ends in the command that continues it."""


@contextmanager
def if_memory_runs_out(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch raises a RuntimeError, on the CPU and on a GPU.
        if isinstance(error, MemoryError) or "CPUAllocator" in str(error) or "out of memory" in str(error):
            raise EaglesError(f"memory ran out; {advice}") from error
        raise
