import pytest
import torch
from safetensors.torch import save_file

from tests.evaluation.runs import run, trained
from tests.evaluation.test_lpips import vgg_features

__all__ = ["run", "trained"]


@pytest.fixture(scope="session")
def random_vgg(tmp_path_factory):
    """VGG-16's layout with random weights, which needs no download."""
    generator = torch.Generator().manual_seed(0)
    weights = {
        f"features.{name}": torch.randn(value.shape, generator=generator)
        * ((2 / value[0].numel()) ** 0.5 if value.ndim > 1 else 0.1)
        for name, value in vgg_features().state_dict().items()
    }
    path = tmp_path_factory.mktemp("vgg") / "model.safetensors"
    save_file(weights, path)
    return path
