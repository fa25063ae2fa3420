from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from skimage import data
from torch import nn
from torchmetrics.functional.image import lpips as theirs

from eagles.errors import EaglesError
from eagles.evaluation import lpips
from eagles.evaluation.convolution import Convolution
from eagles.evaluation.weights import FILE, REPOSITORY, find_vgg

CPU = torch.device("cpu")


def vgg_features():
    """Configuration D of Simonyan and Zisserman, laid out as in torchvision."""
    layers, inputs = [], 3
    for width, depth in [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]:
        for _ in range(depth):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers)


def by_torchmetrics(vgg_file, image, target, monkeypatch):
    network = nn.ModuleDict({"features": vgg_features()})
    assert not network.load_state_dict(load_file(vgg_file), strict=False).missing_keys
    monkeypatch.setattr(theirs, "_get_tv_model_features", lambda *_: network["features"])
    pair = (picture.permute(2, 0, 1)[None] for picture in (image, target))
    with torch.no_grad(), monkeypatch.context() as patch:
        patch.setattr(torch, "load", partial(torch.load, weights_only=False))  # its file is in the old format
        return float(theirs._LPIPS(net="vgg")(*pair, normalize=False))


def pictures(height, width):
    photo = torch.from_numpy(data.astronaut()) / 255
    return photo[80 : 80 + height, 160 : 160 + width], photo[83 : 83 + height, 162 : 162 + width] ** 1.3


@pytest.mark.parametrize(("size", "band_values"), [((16, 16), 1 << 22), ((49, 35), 1), ((67, 40), 30_000)])
def test_matches_torchmetrics_in_bands_of_any_height(random_vgg, monkeypatch, size, band_values):
    monkeypatch.setattr(lpips, "BAND_VALUES", band_values)
    image, target = pictures(*size)
    expected = by_torchmetrics(random_vgg, image, target, monkeypatch)
    assert lpips.Lpips(random_vgg, CPU)(image, target) == pytest.approx(expected, rel=1e-5)


def test_matches_torchmetrics_with_the_real_weights(monkeypatch):
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(REPOSITORY, FILE), str):
        pytest.skip("VGG-16 has not been downloaded; `eagles eval` fetches it")
    image, target = pictures(96, 128)
    network = lpips.Lpips(find_vgg(), CPU)
    assert network(image, target) == pytest.approx(
        by_torchmetrics(find_vgg(), image, target, monkeypatch), abs=1e-6
    )
    assert network(image, image) == 0


@pytest.mark.parametrize("size", [(1, 130), (24, 24), (131, 2), (66, 67)])
def test_winograds_convolution_is_the_plain_one(size):
    torch.manual_seed(0)
    layer, features = nn.Conv2d(16, 32, 3, padding=1).requires_grad_(False), torch.randn(*size, 16)
    expected = layer(features.permute(2, 0, 1)).relu().permute(1, 2, 0)
    assert torch.allclose(Convolution(layer.weight, layer.bias)(features), expected, atol=5e-5)


def test_wrong_weights_are_named(tmp_path):
    with pytest.raises(EaglesError, match=FILE):
        find_vgg(tmp_path)
    save_file({"other": torch.zeros(1)}, tmp_path / FILE)
    with pytest.raises(EaglesError, match="does not hold VGG-16"):
        lpips.Lpips(find_vgg(tmp_path), CPU)


def test_no_other_file_is_unpickled(random_vgg, monkeypatch):
    monkeypatch.setattr(lpips, "LINEAR_LAYER", lpips.LINEAR_LAYER.replace("vgg", "alex"))
    with pytest.raises(EaglesError, match=r"alex\.pth is not LPIPS"):
        lpips.Lpips(random_vgg, CPU)
