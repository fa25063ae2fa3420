"""Real spherical harmonics up to degree 3, with the signs of 3DGS."""

from torch import Tensor

MAX_DEGREE = 3
BAND_0 = 0.28209479177387814


def base_from_rgb(rgb: Tensor) -> Tensor:
    """The band-0 coefficients that give this colour from every side."""
    return (rgb - 0.5) / BAND_0


def rgb_from_base(coefficients: Tensor) -> Tensor:
    return coefficients * BAND_0 + 0.5
