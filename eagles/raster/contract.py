"""What both back ends compute. The constants are those of gsplat 1.5.3."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

from torch import Tensor

from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.latents import LatentGaussians

NEAR_PLANE = 0.01  # scene units
FAR_PLANE = 1e10
SCREEN_BLUR = 0.3  # px², added to the diagonal of every projected covariance
JACOBIAN_MARGIN = 0.15  # how far outside the picture, as a share of its size, perspective is followed
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-15


@dataclass(frozen=True)
class Look:
    """How to draw, beyond the Gaussians and the camera."""

    degree: int = 3  # higher harmonics are left out
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    near_plane: float = NEAR_PLANE


@dataclass(frozen=True, eq=False)
class Frame:
    image: Tensor  # [H, W, 3] float32, not clamped
    alpha: Tensor  # [H, W]
    depth: Tensor | None  # [H, W] camera z, averaged by blend weight; 0 where nothing is drawn


class Statistic(IntEnum):
    """The columns of the [N, 5] table to which each step adds what it learned of each Gaussian."""

    VIEWS = 0  # 1 if its box met the picture
    GRADIENT = 1  # norm of the loss's gradient by its screen position, in units of half the picture
    ABSOLUTE_GRADIENT = 2  # the same, of the per-pixel absolute gradients
    INFLUENCE = 3  # alpha x transmittance, summed over pixels
    EFFECT = 4  # the absolute gradient squared: it grows as area x contrast², as the error of removal does


@dataclass(frozen=True, eq=False)
class RowUpdate:
    """One step of Adam on the rows of a latent table, in place.

    With z a latent and g its gradient plus `penalties * clamp(2 z, -1, 1)`, the moments are updated
    as usual and z falls by `rates * (first / (sqrt(second) + ADAM_EPSILON) + 2 settling (z - round(z)))`.
    A gradient that is not finite counts as zero.

    Under straight-through rounding a latent hops between the two integers round its best value, and
    ends on the worse one often enough to double the rounding error. `settling` lets it leave an
    integer only if its gradient is steadily, by that share of its size, against it.
    """

    first_moments: Tensor  # [N, D]
    second_moments: Tensor  # [N, D]
    rates: Tensor  # [D] with Adam's bias correction folded in
    penalties: Tensor  # [D] slope of the rate penalty
    every_row: bool  # if False, only rows with influence on this picture change
    settling: float = 0.0


class Drawing(Protocol):
    """One training picture, and the way back from it. It lasts until its back end draws the next."""

    @property
    def image(self) -> Tensor: ...  # [H, W, 3], detached

    def descend(self, d_image: Tensor, update: RowUpdate, statistics: Tensor) -> None:
        """Steps the latents down the gradient and adds to `statistics`.

        The decoder's weight and bias and the camera's pose are back-propagated into, if they require it.
        """


class Backend(Protocol):
    def rasterize(self, gaussians: Gaussians, camera: Camera, look: Look, with_depth: bool) -> Frame:
        """Differentiable by the Gaussians' attributes and the camera's pose."""

    def draw(self, model: LatentGaussians, camera: Camera, look: Look) -> Drawing:
        """The picture of `model.decode()`."""

    def photometric_loss(self, image: Tensor, target: Tensor, ssim_weight: float) -> tuple[Tensor, Tensor]:
        """(1 - w) L1 + w (1 - SSIM), and its gradient by `image`.

        `target` is [H, W, 3] on the image's device: float32 in [0, 1], or uint8.
        """
