import numpy as np
import pytest
import torch

import eagles
from eagles import codec
from eagles.model.gaussians import Metadata
from eagles.model.latents import Decoder, LatentGaussians
from eagles.training.recipe import preset_names
from tests.viewer.javascript import needs_node

pytestmark = needs_node


def assert_same(content, in_javascript):
    model, (latents, attributes) = codec.decode(content)[0][0], in_javascript(content)
    assert np.array_equal(latents, model.latents)
    assert np.allclose(attributes, model.decode().attributes, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("preset", preset_names())
def test_both_decoders_agree_on_every_preset(trained, in_javascript, preset):
    fitted = eagles.fit(
        eagles.load_scene(trained / "scene"), eagles.load_recipe(preset, steps=40), device="cpu"
    )
    assert_same(codec.encode(fitted.model, fitted.staging), in_javascript)


def extreme_file(count, reach, rounded):
    """Heavy tails, correlated columns and, with a small reach, many rows to a cell."""
    generator = torch.Generator().manual_seed(count)
    latents = torch.empty(count, 14).cauchy_(generator=generator).pow(3).clamp(-(2**24), 2**24).cumsum(1) / 14
    latents[:, :3] = torch.randint(-reach, reach + 1, (count, 3), generator=generator)
    decoder = Decoder(torch.eye(14), torch.ones(14), torch.tensor([flag == "1" for flag in rounded]))
    return codec.encode(LatentGaussians(latents, decoder), Metadata())


@pytest.mark.parametrize(
    ("count", "reach", "rounded"),
    [
        (0, 1, "1" * 14),
        (1, 1, "1" * 14),
        (3000, 1, "1" * 14),
        (3000, 10**6, "1110" * 3 + "01"),
        (500, 9, "01" * 7),
    ],
)
def test_both_decoders_agree_on_extreme_tables(in_javascript, count, reach, rounded):
    assert_same(extreme_file(count, reach, rounded), in_javascript)


def test_damage_is_refused(in_javascript):
    content = extreme_file(100, 9, "1" * 14)
    for damaged in (content[:-1], content[:9], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        with pytest.raises(ValueError, match="Error: The scene is damaged"):
            in_javascript(damaged)
