"""A phone's automatic tone: exposure, white balance, and smooth shading such as a vignette."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

COSINES = 5  # along each side, for the shading
LOG_GAINS, SHADING = slice(0, 3), slice(3, 2 + COSINES**2)
PARAMETERS = SHADING.stop
NOISE = 0.02  # errors well beyond it are taken for something other than tone
DAMPING = 1e-3  # of the evidence, for a photo that shows little
REWEIGHTINGS = 3
LARGEST = 1.0  # of any parameter


def toned(image: Tensor, tone: Tensor) -> Tensor:  # [H, W, 3] or a colour [1, 1, 3], [PARAMETERS]
    """Clipped, as a photo is."""
    rows, columns = (_cosines(size, image.device) for size in image.shape[:2])
    shading = rows @ pad(tone[SHADING], (1, 0)).view(COSINES, COSINES) @ columns.T
    return (image * tone[LOG_GAINS].exp()).mul_(shading.exp_()[..., None]).clamp_max_(1)


def fitted_tone(images: Tensor, photos: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:  # [V, S, S, 3]
    """[V, PARAMETERS] that bring each image onto its photo, by robust least squares on their logarithms.

    Also [V, 3, PARAMETERS]: how much each of them brightens each channel on the whole.
    """
    views, side = images.shape[:2]
    cosines = _cosines(side, images.device)
    terms = images.new_zeros(views, side * side, 3, PARAMETERS)
    terms[..., LOG_GAINS] = torch.eye(3, device=images.device)
    terms[..., SHADING] = torch.kron(cosines, cosines)[:, None, 1:]
    terms, levels = terms.flatten(1, 2), ((images + photos) / 2).view(views, -1, 1)
    log_ratios = ((photos + NOISE) / (images + NOISE)).log().view(views, -1, 1) * (
        1 + NOISE / (levels + NOISE)
    )
    errors = torch.zeros_like(log_ratios)
    for _ in range(REWEIGHTINGS):
        weighted = (terms * (counted.view(views, -1, 1) * levels**2 / (1 + (errors / NOISE) ** 2))).mT
        left = weighted @ terms
        evidence = left.diagonal(dim1=1, dim2=2)
        evidence += DAMPING * evidence.mean(1, keepdim=True) + 1e-9
        tone = torch.linalg.solve(left, weighted @ log_ratios)
        errors = (terms @ tone - log_ratios) * levels
    return tone[..., 0], left[:, LOG_GAINS] / evidence[:, LOG_GAINS, None]


def _cosines(size: int, device: torch.device) -> Tensor:  # [size, COSINES]
    places = (torch.arange(size, device=device) + 0.5) * (math.pi / size)
    return torch.outer(places, torch.arange(COSINES, device=device)).cos()
