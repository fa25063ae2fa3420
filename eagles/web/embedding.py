"""The Gaussians that go into a page. It gets published, so it holds no photo's name and no place on Earth."""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from eagles import codec
from eagles.codec import header
from eagles.formats.packing import neighbourly_order, spatial_parts
from eagles.maths.harmonics import MAX_DEGREE
from eagles.model.gaussians import (
    LOG_SCALE,
    OPACITY_LOGIT,
    POSITION,
    ROTATION,
    Gaussians,
    Metadata,
    attribute_count,
)
from eagles.model.latents import Decoder, LatentGaussians

FAR_FROM_ORIGIN = 200  # spreads of the Gaussians; training recentres a scene well before that
BLOCK_ROWS = 500_000  # encoding a block takes several times its memory


def public_shift(gaussians: Gaussians) -> Tensor:  # [3]
    """What a page adds to positions: nothing, unless they are so far out that they may be a map's."""
    centre, spread = gaussians.centre_and_spread
    return -torch.tensor(centre) if math.hypot(*centre) > FAR_FROM_ORIGIN * spread else torch.zeros(3)


def public_file(file: Path, rows: Tensor | slice, degree: int) -> bytes:
    """Those rows of a `.eagles` file, in the newest version and without its metadata."""
    with file.open("rb") as content:
        if header.version_of(content) == codec.VERSION and isinstance(rows, slice) and degree >= MAX_DEGREE:
            found = header.read(content)
            content.seek(found.length)
            return header.pack(Metadata(), found.antialiased, found.decoders, found.chunks) + content.read()
    blocks = codec.load_latents(file)[0]
    kept = [rows] * len(blocks) if isinstance(rows, slice) else rows.split([len(block) for block in blocks])
    blocks = [part_of(block, own, attribute_count(degree)) for block, own in zip(blocks, kept)]
    return codec.encode(blocks, Metadata())


def finely_rounded_file(gaussians: Gaussians) -> bytes:
    """A `.eagles` file in steps too small to see, with positions left as floats."""
    steps = torch.full(gaussians.attributes.shape[1:], 1 / 64)
    steps[POSITION], steps[LOG_SCALE], steps[ROTATION], steps[OPACITY_LOGIT] = 1, 1 / 32, 1 / 256, 1 / 16
    decoder = Decoder(steps.diag(), torch.zeros_like(steps), torch.arange(len(steps)) >= POSITION.stop)
    blocks = []
    for rows in spatial_parts(gaussians, BLOCK_ROWS):
        part = Gaussians(gaussians.attributes[rows])
        attributes = part.attributes[neighbourly_order(part)]
        attributes[:, ROTATION] = torch.nn.functional.normalize(attributes[:, ROTATION])
        blocks.append(LatentGaussians(attributes.div_(steps), decoder, gaussians.antialiased))
    return codec.encode(blocks, Metadata())


def moved(gaussians: Gaussians, shift: Tensor) -> Gaussians:
    gaussians = replace(gaussians, attributes=gaussians.attributes.clone())
    gaussians.positions.add_(shift)
    return gaussians


def part_of(model: LatentGaussians, rows: Tensor | slice, attribute_count: int) -> LatentGaussians:
    weight, bias = model.decoder.weight[:, :attribute_count], model.decoder.bias[:attribute_count]
    used = weight.any(dim=1) | model.decoder.unweighted
    decoder = replace(model.decoder, weight=weight[used], bias=bias, rounded=model.decoder.rounded[used])
    return replace(model, latents=model.latents[rows][:, used], decoder=decoder)
