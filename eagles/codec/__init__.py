"""The .eagles file, which docs/format.md specifies."""

import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from eagles.codec import chunks, header, levels, version_1
from eagles.codec.header import VERSION, Chunk, Header
from eagles.errors import EaglesError
from eagles.files import write_whole
from eagles.model.gaussians import MAX_GAUSSIANS, Gaussians, Metadata, Splats
from eagles.model.latents import LatentGaussians

__all__ = ["VERSION", "Chunk", "Header", "decode", "encode", "load", "load_latents", "read_header", "save"]

type Blocks = LatentGaussians | Sequence[LatentGaussians]


def save(path: Path, blocks: Blocks, metadata: Metadata) -> None:
    write_whole(path, encode(blocks, metadata))


def load(path: Path, *, prefix: bool = False) -> Splats:
    """The rows of all blocks, end to end."""
    blocks, metadata = load_latents(path, prefix=prefix)
    attributes = torch.empty(sum(map(len, blocks)), len(blocks[0].decoder.bias))
    for block, own in zip(blocks, attributes.split([len(each) for each in blocks])):
        for latents, rows in zip(block.latents.split(header.MOST_ROWS), own.split(header.MOST_ROWS)):
            rows.copy_(block.decoder.attributes(latents))
    return Splats(Gaussians(attributes, blocks[0].antialiased), metadata)


def load_latents(path: Path, *, prefix: bool = False) -> tuple[list[LatentGaussians], Metadata]:
    try:
        with path.open("rb") as file:
            return _read(file, prefix)
    except ValueError as error:
        raise EaglesError(f"cannot read {path}: {error}; get a whole copy, or a newer eagles") from error


def decode(content: bytes, *, prefix: bool = False) -> tuple[list[LatentGaussians], Metadata]:
    """Raises ValueError, saying what is wrong, unless `content` is a whole file or a wanted prefix."""
    return _read(io.BytesIO(content), prefix)


def read_header(content: bytes) -> Header:
    """From the first bytes of a file of this version."""
    return header.read(io.BytesIO(content))


def encode(blocks: Blocks, metadata: Metadata) -> bytes:
    """Rows are reordered, and those that are not finite are left out."""
    blocks = [blocks] if isinstance(blocks, LatentGaussians) else blocks
    if len({(len(block.decoder.bias), block.antialiased) for block in blocks}) != 1:
        raise ValueError("a file needs blocks, all of one degree and all antialiased or none")
    if (count := sum(map(len, blocks))) > MAX_GAUSSIANS:
        raise EaglesError(f"{count:,} Gaussians are more than the {MAX_GAUSSIANS:,} that a file holds")
    decoders, parts = [block.decoder.to("cpu") for block in blocks], []
    with _threads() as pool:
        for number, (block, decoder) in enumerate(zip(blocks, decoders)):
            table = chunks.storable(block).cpu()
            divided = levels.divide(table, decoder)
            contents = pool.map(
                lambda part, t=table, d=decoder: chunks.encode(t.numpy()[part.rows], d), divided
            )
            parts += [(part, number, content) for part, content in zip(divided, contents)]
    parts.sort(key=lambda each: each[0].level)
    listed = [
        Chunk(0, len(content), zlib.crc32(content), len(part.rows), number, part.level, part.bounds)
        for part, number, content in parts
    ]
    start = header.pack(metadata, blocks[0].antialiased, decoders, listed)
    return b"".join([start, *(content for *_, content in parts)])


@contextmanager
def _threads() -> Iterator[ThreadPoolExecutor]:
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _read(file: BinaryIO, prefix: bool) -> tuple[list[LatentGaussians], Metadata]:
    if header.version_of(file) == 1:
        model, metadata = version_1.read(file)
        return [model], metadata
    found, size = header.read(file), file.seek(0, io.SEEK_END)
    whole = found.chunks[-1].end if found.chunks else found.length
    if size > whole or (size < whole and not prefix):
        raise ValueError(
            f"it is {'too long' if size > whole else 'cut short'}: {size:,} bytes, not {whole:,}"
        )
    present = list(itertools.takewhile(lambda chunk: chunk.end <= size, found.chunks))
    counts, firsts = [0] * len(found.decoders), []
    for chunk in present:
        firsts.append(counts[chunk.block])
        counts[chunk.block] += chunk.count
    # Untouched, they take no memory, so a damaged file is refused before it costs any.
    tables = [np.zeros((count, len(each.rounded)), np.float32) for count, each in zip(counts, found.decoders)]

    def checked(chunk: Chunk) -> bytes:
        if zlib.crc32(content := file.read(chunk.end - chunk.start)) != chunk.checksum:
            raise ValueError("it is damaged (a checksum is wrong)")
        return content

    def fill(chunk: Chunk, first: int, content: bytes) -> None:
        chunks.decode(content, found.decoders[chunk.block], tables[chunk.block][first : first + chunk.count])

    file.seek(found.length)
    with _threads() as pool:
        list(pool.map(fill, present, firsts, map(checked, present)))
    return [
        LatentGaussians(torch.from_numpy(table), decoder, found.antialiased)
        for table, decoder in zip(tables, found.decoders)
    ], found.metadata
