"""The photometric loss, and the gradient of a sum of loss terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from eagles.errors import EaglesError
from eagles.maths.adam import adam_step, bias_correction
from eagles.model.scene import Scene
from eagles.raster.contract import Backend
from eagles.training.extensions import Extension, LossTerm, Saved
from eagles.training.recipe import Recipe
from eagles.training.sample import Sample
from eagles.training.state import State


@dataclass(eq=False)
class PhotometricLoss(LossTerm):
    """L1, SSIM and the squared error, in the back end's kernel."""

    backend: Backend
    ssim_weight: float
    square_weight: float
    is_recordable = True

    def __call__(self, sample: Sample) -> tuple[Tensor, Tensor]:
        image, mask = sample.target.as_shot(sample.image.detach()), sample.mask
        # A masked pixel is made the image's own, so that it adds no error.
        photo = sample.pixels if mask is None else sample.photo.where(mask[..., None], image)
        loss, d_image = self.backend.photometric_loss(image, photo, self.ssim_weight, self.square_weight)
        return loss, sample.target.blurred(d_image if mask is None else d_image * mask[..., None])


class LossGradients(NamedTuple):
    image: Tensor
    alpha: Tensor | None = None
    depth: Tensor | None = None
    latents: Tensor | None = None  # [N, d] by the first d of them


@dataclass(eq=False)
class TotalLoss(Extension):
    """Its first term is the photometric one. It trains the terms' own parameters."""

    _terms: Sequence[LossTerm]
    moments: dict[str, Tensor] = field(default_factory=dict)  # [..., 3] Adam's two, and its count of steps
    recent: dict[str, Tensor] = field(default_factory=dict)  # a running mean of each of the other terms

    def setup(self, state: State, scene: Scene, recipe: Recipe) -> None:
        self._find_parameters()
        self.moments = {key: each.new_zeros(*each.shape, 3) for key, (each, _) in self._parameters.items()}
        self.recent = {state.name_of(term): state.latents.new_zeros(()) for term in self._terms[1:]}

    def load_state_dict(self, saved: Saved, device: torch.device) -> None:
        """Only for terms that it still has."""
        for name, own in ("moments", self.moments), ("recent", self.recent):
            for key, value in saved.get(name, {}).items():
                if key in own and own[key].shape == getattr(value, "shape", None):
                    own[key].copy_(value)

    def follow_rows(self, sources: Tensor, is_new: Tensor) -> None:
        """The terms have done so already, and replaced their parameters for each Gaussian."""
        before = self._parameters
        self._find_parameters()
        for key, (parameter, _) in self._parameters.items():
            if parameter is not before[key][0]:
                self.moments[key] = self.moments[key][sources]
                self.moments[key][is_new] = 0

    def _find_parameters(self) -> None:
        self._parameters = {
            f"{place} {key}": (parameter, term)
            for place, term in enumerate(self._terms)
            for key, parameter in enumerate(term.parameters())
        }

    @property
    def needs_alpha(self) -> bool:
        return len(self._terms) > 1

    @property
    def needs_depth(self) -> bool:
        return any(term.needs_depth for term in self._terms)

    @property
    def is_recordable(self) -> bool:
        """Not with parameters: a replay that overflows its capacity would teach them from a wrong image."""
        return not self._parameters and all(term.is_recordable for term in self._terms)

    def backward(self, state: State, sample: Sample, loss_share: Tensor) -> LossGradients:
        for term in self._terms:
            sample.image = term.adjust_image(sample)
        roots, seeds = [], []
        for term, recent in zip(self._terms, (state.recent_loss, *self.recent.values())):
            result = term(sample)
            loss, d_image = result if isinstance(result, tuple) else (result, None)
            loss = (
                loss if isinstance(loss, Tensor) else recent.new_full((), loss)
            )  # an upload cannot be recorded
            if loss.dim():
                raise EaglesError(f"{type(term).__name__} must return a scalar; take a mean of its result")
            recent.lerp_(loss.detach().to(recent).nan_to_num(0, 0, 0), loss_share)
            if d_image is not None or loss.requires_grad:
                roots.append(loss if d_image is None else sample.image)
                seeds.append(d_image)
        if len(self._terms) == 1:
            assert seeds[0] is not None
            return LossGradients(seeds[0])
        torch.autograd.backward(roots, seeds)
        self._step_parameters()
        d_image, d_alpha, d_depth = (leaf.grad for leaf in sample.leaves.values())
        d_image = torch.zeros_like(sample.leaves["image"]) if d_image is None else d_image
        return LossGradients(d_image, d_alpha, d_depth, _padded_sum(sample.latent_leaves))

    def _step_parameters(self) -> None:
        """Only entries with a gradient move, so a photo's own parameters wait for that photo."""
        for key, (parameter, term) in self._parameters.items():
            if (gradient := parameter.grad) is not None:
                (first, second, steps), parameter.grad, moves = (
                    self.moments[key].unbind(-1),
                    None,
                    gradient != 0,
                )
                rates = term.learning_rate * bias_correction(steps.add_(moves))
                adam_step(parameter, gradient, first, second, rates, moves)


def _padded_sum(leaves: list[Tensor]) -> Tensor | None:
    gradients = sorted(
        (leaf.grad for leaf in leaves if leaf.grad is not None), key=lambda each: -each.shape[1]
    )
    for narrower in gradients[1:]:
        gradients[0] += pad(narrower, (0, gradients[0].shape[1] - narrower.shape[1]))
    return next(iter(gradients), None)
