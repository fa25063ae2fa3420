"""What the numba and Triton back ends share: each draws a `Picture` that knows its own way back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster.contract import Frame, Look, RowUpdate, Viewpoint

MAX_PAIRS = 2**28  # about 20 GB while training; a real scene has a few for each Gaussian


@dataclass(frozen=True)
class Gradients:
    """By what the Gaussians share. Each is None unless that tensor requires it."""

    weight: Tensor | None
    bias: Tensor | None
    viewpoint: Tensor | None  # by its numbers


class Picture(Protocol):
    """Draws on construction, and keeps what the way back needs."""

    image: Tensor  # [H, W, 3]
    alpha: Tensor  # [H, W], if asked for
    depth: Tensor  # [H, W] summed by blend weight, if asked for

    def backward(
        self,
        d_image: Tensor,
        d_alpha: Tensor | None = None,
        d_depth: Tensor | None = None,
        update: RowUpdate | None = None,
        statistics: Tensor | None = None,
        d_latents: Tensor | None = None,
    ) -> Gradients:
        """Either takes the step `update`, or writes the rows that were drawn into `d_latents`."""


class PictureBackend(ABC):
    @abstractmethod
    def frame_picture(
        self, model: LatentGaussians, viewpoint: Viewpoint, with_depth: bool, learning: bool
    ) -> Picture:
        """With alpha, and lasting for as long as it is kept. Only if `learning` need it have a way back."""

    @abstractmethod
    def training_picture(self, model: LatentGaussians, viewpoint: Viewpoint) -> Picture: ...

    def rasterize(self, gaussians: Gaussians, camera: Camera, look: Look, with_depth: bool) -> Frame:
        attributes, viewpoint = gaussians.attributes.float(), Viewpoint.of(camera, look)
        decoder = Decoder.identity(attributes.shape[1], attributes.device)
        model = LatentGaussians(attributes.detach().contiguous(), decoder, gaussians.antialiased)
        learning = torch.is_grad_enabled() and (attributes.requires_grad or viewpoint.numbers.requires_grad)
        picture = self.frame_picture(model, viewpoint, with_depth, learning)
        image, alpha, depth = _Attach.apply(attributes, viewpoint.numbers, picture)
        return Frame(image, alpha, depth / alpha.clamp_min(1e-10) if with_depth else None)

    def draw(self, model: LatentGaussians, viewpoint: Viewpoint) -> "PictureDrawing":
        return PictureDrawing(self.training_picture(model, viewpoint), model.decoder, viewpoint)


class PictureDrawing:
    def __init__(self, picture: Picture, decoder: Decoder, viewpoint: Viewpoint) -> None:
        self._picture, self.image = picture, picture.image
        self._shared = decoder.weight, decoder.bias, viewpoint.numbers

    def descend(self, d_image: Tensor, update: RowUpdate, statistics: Tensor) -> None:
        found = self._picture.backward(d_image, update=update, statistics=statistics)
        del self._picture  # or the next step would hold two
        pairs = zip(self._shared, (found.weight, found.bias, found.viewpoint))
        if wanted := [(tensor, gradient) for tensor, gradient in pairs if gradient is not None]:
            torch.autograd.backward([tensor for tensor, _ in wanted], [d.to(tensor) for tensor, d in wanted])


class _Attach(torch.autograd.Function):
    """Joins a picture to autograd."""

    @staticmethod
    def forward(context: Any, attributes: Tensor, numbers: Tensor, picture: Picture) -> tuple[Tensor, ...]:
        context.picture, context.host = picture, numbers.device
        outputs = tuple(each.detach() for each in (picture.image, picture.alpha, picture.depth))
        context.save_for_backward(attributes, *outputs)  # so that torch notices if one is edited in place
        return outputs

    @staticmethod
    def backward(context: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        attributes, *_ = context.saved_tensors
        d_attributes = attributes.new_zeros(attributes.shape)
        found = context.picture.backward(*d_outputs, d_latents=d_attributes)
        return d_attributes, None if found.viewpoint is None else found.viewpoint.to(context.host), None


def refuse_too_many(pairs: int) -> None:
    if pairs > MAX_PAIRS:
        raise EaglesError("the Gaussians overlap too much to draw at this size; use a smaller picture")


def space_of(model: LatentGaussians) -> list[float]:
    """Whether it is antialiased, and the centre and radius of its contraction, or zeros."""
    space = model.decoder.contraction
    return [
        float(each) for each in (model.antialiased, *((*space.centre, space.radius) if space else [0] * 4))
    ]
