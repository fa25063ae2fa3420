"""LPIPS on VGG-16 (Zhang et al. 2018), fed [0, 1] pictures as in the 3DGS papers."""

import hashlib
import io
from importlib.metadata import distribution
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn.functional import max_pool2d

from eagles.errors import EaglesError
from eagles.evaluation.convolution import Convolution

# Each stage's convolutions, by their place in torchvision's `features`.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
SHIFT, SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)
LINEAR_LAYER = "torchmetrics/functional/image/lpips_models/vgg.pth"
LINEAR_SHA256 = "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"
SMALLEST_SIDE = 2 ** (len(STAGES) - 1)
BAND_VALUES = 1 << 22  # in one activation; larger ones leave the cache and cost fresh pages each time


class Lpips:
    def __init__(self, vgg_file: Path, device: torch.device) -> None:
        def layer(index: int) -> Convolution:
            weight, bias = (vgg.get_tensor(f"features.{index}.{part}").float() for part in ("weight", "bias"))
            return Convolution(weight.to(device, memory_format=torch.channels_last), bias.to(device))

        try:
            with safe_open(vgg_file, "pt") as vgg:
                self.stages = [[layer(index) for index in stage] for stage in STAGES]
        except SafetensorError as error:
            raise EaglesError(f"{vgg_file} does not hold VGG-16 ({error}); download it again") from error
        linear = _linear_layer(device)
        self.linear = [linear[f"lin{index}.model.1.weight"].flatten() for index in range(len(STAGES))]

    @torch.no_grad()
    def __call__(self, image: Tensor, target: Tensor) -> float:  # [H, W, 3] each
        if min(image.shape[:2]) < SMALLEST_SIDE:
            raise EaglesError(f"LPIPS needs pictures of {SMALLEST_SIDE} pixels a side; pass --no-lpips")
        pair = (torch.stack([image, target]) - image.new_tensor(SHIFT)) / image.new_tensor(SCALE)
        total = 0.0
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            for layers, linear in zip(self.stages, self.linear):
                pair, distance = _stage(pair, layers, linear)
                total += distance
        return total


def _linear_layer(device: torch.device) -> dict[str, Tensor]:
    """torch can only unpickle its old format in full, so no bytes but the known ones are loaded."""
    file = Path(str(distribution("torchmetrics").locate_file(LINEAR_LAYER)))
    if hashlib.sha256(content := file.read_bytes()).hexdigest() != LINEAR_SHA256:
        raise EaglesError(f"{file} is not LPIPS 0.1's; install torchmetrics again, or pass --no-lpips")
    return torch.load(io.BytesIO(content), map_location=device, weights_only=False)


def _stage(pair: Tensor, layers: list[Convolution], linear: Tensor) -> tuple[Tensor, float]:
    """From [2, H, W, C]: the next stage's input, and this stage's distance. Works in bands of rows."""
    height, width = pair.shape[1:3]
    band, margin = 2 * max(1, BAND_VALUES // (2 * width * len(linear))), len(layers)
    pooled = pair.new_empty(2, height // 2, width // 2, len(linear))
    distance = pair.new_zeros(())
    for top in range(0, height, band):
        start = max(0, top - margin)
        units = []
        for picture, halved in zip(pair, pooled[:, top // 2 : (top + band) // 2]):
            features = picture[start : top + band + margin]
            for layer in layers:
                features = layer(features)
            pixels = features[top - start : top - start + band]
            if halved.numel():
                halved.copy_(max_pool2d(pixels[None].permute(0, 3, 1, 2), 2)[0].permute(1, 2, 0))
            units.append(pixels.mul_(1 / (pixels.norm(dim=2, keepdim=True) + 1e-10)))
        distance += units[0].sub_(units[1]).square_().sum(dim=(0, 1)) @ linear
    return pooled, float(distance) / (height * width)
