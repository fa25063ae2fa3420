"""Slow work on many photos: in threads, in order, with a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 4  # each may hold a whole decoded photo
BATCH = 64  # bounds the results that wait for the caller


def each(work: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    pool = ThreadPoolExecutor(min(MOST_THREADS, torch.get_num_threads()))
    try:
        with tqdm(desc=title, total=len(items), unit="", leave=False, disable=None, delay=1) as bar:
            for start in range(0, len(items), BATCH):
                for result in pool.map(work, items[start : start + BATCH]):
                    bar.update()
                    yield result
    finally:
        pool.shutdown(cancel_futures=True)
