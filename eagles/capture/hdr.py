"""HDR video, which many phones record unasked, as ordinary sRGB. The curves are those of ITU-R BT.2100."""

import cv2
import numpy as np

from eagles.maths.colour import srgb_from_linear

PQ, HLG = 16, 18  # a video's transfer characteristics, as H.273 numbers them
WHITE = 203  # cd/m², of paper in an HDR picture (BT.2408)
KNEE = 0.6  # of that; brighter light is squeezed, so that highlights keep their detail
LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
SRGB_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
LEVELS = 2**16
BRIGHTEST = 8  # whites


def srgb_from_hdr(pixels: np.ndarray, transfer: int) -> np.ndarray:  # [H, W, 3] uint16 to uint8
    signal = np.linspace(0, 1, LEVELS)
    light = (_pq_light(signal) if transfer == PQ else _hlg_scene_light(signal)).astype(np.float32)[pixels]
    if transfer == HLG:  # as a screen of 1,000 cd/m² shows it
        light *= 1000 * cv2.transform(light, LUMINANCE)[..., None] ** 0.2
    light = cv2.transform(light, SRGB_FROM_BT2020 * (LEVELS / BRIGHTEST / WHITE))
    return _tone_curve()[light.clip(0, LEVELS - 1).astype(np.uint16)]


def _pq_light(signal: np.ndarray) -> np.ndarray:  # cd/m²
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_scene_light(signal: np.ndarray) -> np.ndarray:
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright)


def _tone_curve() -> np.ndarray:  # [LEVELS] uint8
    light = np.arange(LEVELS) * (BRIGHTEST / LEVELS)
    excess = (light - KNEE).clip(0)
    squeezed = np.minimum(light, KNEE) + excess / (1 + excess / (1 - KNEE))
    return np.rint(srgb_from_linear(squeezed) * 255).astype(np.uint8)
