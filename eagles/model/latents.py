"""Gaussians as rounded latents and the small decoder that they share."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from eagles.maths.precision import full_precision
from eagles.model.gaussians import POSITION, Gaussians

# Contracted space is a ball of radius 2. Its rim is infinitely far, so decoding stops this short of it.
RIM_MARGIN = 1 / 1024
MAX_LATENTS = 80  # of one Gaussian


@dataclass(frozen=True)
class Contraction:
    """Space as it is within `radius` of `centre`, and beyond that shrinking as 1 / distance.

    An even grid in contracted space is about as fine, in pixels, for far things as for near ones.
    """

    centre: tuple[float, float, float]
    radius: float

    def contract(self, positions: Tensor) -> Tensor:  # [N, 3] -> [N, 3]
        offsets = (positions - positions.new_tensor(self.centre)) / self.radius
        distances = offsets.norm(dim=1, keepdim=True).clamp_min(1)
        return offsets * ((2 - 1 / distances) / distances)

    def expand(self, contracted: Tensor) -> Tensor:  # [N, 3] -> [N, 3]
        lengths = contracted.norm(dim=1, keepdim=True).clamp_min(1)
        stretch = self.radius / (lengths * (2 - lengths).clamp_min(RIM_MARGIN))
        # Filled in on the device, as a recorded step cannot upload it.
        return contracted * stretch + torch.stack([contracted.new_full((), each) for each in self.centre])


@dataclass(frozen=True, eq=False)
class Decoder:
    """attributes = latents @ weight + bias, after which positions are expanded if they are contracted."""

    weight: Tensor  # [D, A], zero between one attribute's latents and another attribute
    bias: Tensor  # [A]
    rounded: Tensor  # [D] bool: the latents that are rounded to integers first; the rest stay floats
    contraction: Contraction | None = None

    @classmethod
    @functools.cache
    def identity(cls, attributes: int, device: torch.device | str = "cpu") -> Self:
        """For latents that are the attributes themselves. It is shared, so it must not be edited."""
        zeros = torch.zeros(attributes, device=device)
        return cls(torch.eye(attributes, device=device), zeros, zeros.bool())

    @functools.cached_property
    def only_scales(self) -> bool:
        """Whether it is fixed, rounds nothing, and takes each attribute from its own latent alone."""
        if self.weight.requires_grad or self.bias.requires_grad or len(self.rounded) != len(self.bias):
            return False
        return not self.rounded.any() and torch.equal(self.weight, self.weight.diagonal().diag())

    @property
    def unweighted(self) -> Tensor:  # [D] bool
        """The rounded latents that feed no attribute. They hold the shifts of others' rounding steps."""
        return self.rounded & ~self.weight.any(dim=1)

    def attributes(self, stored: Tensor) -> Tensor:  # [N, D] already rounded -> [N, A]
        return self.expanded(self.affine(stored))

    @full_precision()
    def affine(self, stored: Tensor) -> Tensor:  # [N, D] -> [N, A], positions still contracted
        return torch.addmm(self.bias, stored, self.weight)

    def expanded(self, attributes: Tensor) -> Tensor:
        """Edits the positions in place."""
        if self.contraction is not None:
            attributes[:, POSITION] = self.contraction.expand(attributes[:, POSITION].clone())
        return attributes

    def to(self, device: torch.device | str) -> Self:
        return replace(
            self, weight=self.weight.to(device), bias=self.bias.to(device), rounded=self.rounded.to(device)
        )


@dataclass(frozen=True, eq=False)
class LatentGaussians:
    latents: Tensor  # [N, D] float32, not yet rounded
    decoder: Decoder
    antialiased: bool = False

    def __len__(self) -> int:
        return len(self.latents)

    def quantized(self) -> Tensor:  # [N, D]
        """The latents as they are stored. Gradients pass straight through the rounding."""
        fixed = self.latents.detach()
        stored = torch.where(self.decoder.rounded, fixed.round(), fixed)
        return stored + (self.latents - fixed) if self.latents.requires_grad else stored

    def decode(self) -> Gaussians:
        return Gaussians(self.decoder.attributes(self.quantized()), self.antialiased)

    def to(self, device: torch.device | str) -> Self:
        return replace(self, latents=self.latents.to(device), decoder=self.decoder.to(device))
