"""Camera shake, as a blur along a straight line. It is half that line, in shares of the width and height."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

LONGEST = 0.025
LENGTHS, ANGLES = 25, 24  # that are tried
CYCLES, POOLED = 42, 3  # across the picture: the frequencies that are compared, and how many make a band
SHORTEST = 0.004  # a shorter blur cannot be told from a difference in content
LEAST_EXPLAINED = 0.5  # of how a photo's spectrum differs from the typical one


def blurred(image: Tensor, blur: Tensor) -> Tensor:  # [H, W, 3], [2]
    """Away from the edges this is its own transpose, so it serves for the gradient too."""
    height, width = image.shape[:2]
    margin = math.ceil(LONGEST * max(height, width))
    rows, columns = (next_fast_len(size + 2 * margin, real=True) for size in (height, width))
    sides = margin, columns - width - margin, margin, rows - height - margin
    spectrum = torch.fft.rfft2(pad(image.permute(2, 0, 1), sides, mode="replicate"))
    across = torch.fft.rfftfreq(columns, 1 / width, device=image.device)
    down = torch.fft.fftfreq(rows, 1 / height, device=image.device)
    planes = torch.fft.irfft2(spectrum * _transfer(blur, across, down[:, None]), (rows, columns))
    return planes[:, margin : margin + height, margin : margin + width].permute(1, 2, 0).contiguous()


def powers(pictures: Tensor) -> Tensor:  # [P, H, W, 3] -> [P, 2 CYCLES, CYCLES]
    """At each frequency up to `CYCLES`. A picture that is too small for one has nothing there."""
    grey = pictures @ pictures.new_ones(3)
    down, across = (torch.hann_window(size, device=grey.device).sqrt() for size in grey.shape[1:])
    spectrum = torch.fft.rfft2((grey - grey.mean((1, 2), keepdim=True)) * across * down[:, None])
    spectrum = torch.fft.fftshift(spectrum[..., :CYCLES], 1).abs().square()
    above = CYCLES - grey.shape[1] // 2
    return pad(spectrum, (0, CYCLES - spectrum.shape[2], above, 2 * CYCLES - grey.shape[1] - above))


def fitted_blur(of_images: Tensor, of_photos: Tensor) -> Tensor:  # `powers` of each view -> [V, 2]
    """By how much less detail a photo has than its render, against the typical photo. 0 if it is sharp."""
    device = of_images.device
    across, down = torch.arange(CYCLES, device=device), torch.arange(-CYCLES, CYCLES, device=device)[:, None]

    def in_bands(power: Tensor) -> Tensor:
        return avg_pool2d(power * (across**2 + down**2), POOLED).flatten(1).sqrt()

    ratios = in_bands(of_photos) / in_bands(of_images).clamp_min(1e-12)
    typical = ratios.quantile(0.6, dim=0)
    ratios = (ratios / typical)[:, typical > 0].clamp_max(1.5)
    turns = torch.arange(ANGLES, device=device) * (math.pi / ANGLES)
    lengths = torch.linspace(0, LONGEST, LENGTHS, device=device)
    blurs = (lengths[:, None, None] * torch.stack([turns.cos(), turns.sin()], 1)).view(-1, 2)
    transfers = _transfer(blurs.T[..., None, None], across, down)
    expected = (in_bands(transfers**2) / in_bands(torch.ones_like(transfers[:1])))[:, typical > 0]
    # What is left once each blur is scaled to fit. The first is no blur at all.
    errors = ratios.square().sum(1, keepdim=True) - (ratios @ expected.T) ** 2 / expected.square().sum(1)
    least, best = errors.min(1)
    is_clear = (least < (1 - LEAST_EXPLAINED) * errors[:, 0]) & (blurs[best].norm(dim=1) >= SHORTEST)
    return blurs[best] * is_clear[:, None]


def _transfer(blur: Tensor, across: Tensor, down: Tensor) -> Tensor:
    return torch.sinc(2 * (blur[0] * across + blur[1] * down))
