"""Pictures that show where a render is wrong, or how far away things are."""

import cv2
import numpy as np
import torch
from torch import Tensor

from eagles.model.scene import Photo

FULL_ERROR = 0.25  # the mean absolute error of a pixel that gets the brightest colour


def to_pixels(image: Tensor) -> np.ndarray:  # [H, W, 3] uint8
    return (image.clamp(0, 1) * 255).round().to(torch.uint8).cpu().numpy()


def comparison(image: Tensor, photo: Photo) -> np.ndarray:  # [H, 3 W, 3] uint8
    """Photo, render and error, side by side."""
    image, target = image.cpu().clamp(0, 1), photo.over()
    error = (image - target).abs().mean(dim=2)
    if photo.mask is not None:
        error *= photo.mask
    return np.hstack(
        [to_pixels(target), to_pixels(image), _coloured(error / FULL_ERROR, cv2.COLORMAP_INFERNO)]
    )


def depth_range(depth: Tensor) -> tuple[float, float]:
    """Nearly the nearest and the farthest of what is drawn."""
    drawn = depth[depth > 0].cpu().numpy()
    near, far = np.percentile(drawn, [2, 98]) if len(drawn) else (1, 2)
    return float(near), float(max(far, 1.01 * near))


def coloured_depth(depth: Tensor, alpha: Tensor, near: float, far: float) -> np.ndarray:  # [H, W, 3] uint8
    """Red is near and blue is far, evenly in inverse depth. Empty space is black."""
    colours = _coloured((1 / depth - 1 / far) / (1 / near - 1 / far), cv2.COLORMAP_TURBO)
    return (colours * alpha.clamp(0, 1).cpu().numpy()[..., None]).astype(np.uint8)


def _coloured(shares: Tensor, colour_map: int) -> np.ndarray:
    return cv2.cvtColor(cv2.applyColorMap(to_pixels(shares), colour_map), cv2.COLOR_BGR2RGB)
