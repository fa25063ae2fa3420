import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from eagles.maths.metrics import psnr, ssim


def picture_and_noisy_copy(height, width, dtype=torch.float32):
    rng = torch.Generator().manual_seed(0)
    ramp = torch.linspace(0, 0.7, width)[:, None]
    target = ramp + 0.3 * torch.rand(height, width, 3, generator=rng)
    return (target + 0.05 * torch.randn(height, width, 3, generator=rng)).to(dtype), target.to(dtype)


def test_psnr_matches_scikit_image():
    image, target = picture_and_noisy_copy(30, 41)
    score = psnr(image, target)
    assert score.shape == ()
    assert score.item() == pytest.approx(peak_signal_noise_ratio(target.numpy(), image.numpy(), data_range=1))


@pytest.mark.parametrize("size", [(30, 41), (11, 11), (3, 20), (1, 1)])
def test_ssim_matches_scikit_image_on_black_borders(size):
    image, target = picture_and_noisy_copy(*size)
    # scikit-image leaves five pixels at each edge out of its mean: exactly the border added here.
    bordered = [np.pad(picture.double().numpy(), [(5, 5), (5, 5), (0, 0)]) for picture in (image, target)]
    expected = structural_similarity(
        *bordered, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    score = ssim(image, target)
    assert score.shape == ()
    assert score.item() == pytest.approx(expected, abs=1e-5)


def test_a_picture_matches_itself_perfectly():
    image, _ = picture_and_noisy_copy(16, 20)
    assert psnr(image, image) == torch.inf
    assert ssim(image, image).item() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_gradients_match_finite_differences(metric):
    pictures = [picture.requires_grad_() for picture in picture_and_noisy_copy(7, 13, torch.float64)]
    assert torch.autograd.gradcheck(metric, pictures, fast_mode=True)
