import pytest
import torch

import eagles
from eagles import codec
from eagles.raster.contract import Statistic
from eagles.training.coding import coding_for
from eagles.training.start import initial_state
from eagles.training.steps import snap

COLOUR_SHIFT, POSITION_SHIFT, COLOUR = 3, 8, 13  # columns


@pytest.fixture
def rounded(small_scene):
    """Every fourth Gaussian was seen 64 times as much."""
    recipe = eagles.load_recipe("quick", steps=100)
    state = initial_state(small_scene, recipe, 0, torch.device("cpu"))
    state.statistics[:, Statistic.INFLUENCE :] = 1
    state.statistics[::4, Statistic.INFLUENCE :] = 64
    before = state.gaussians()
    coding_for(recipe).quantize(state)
    return state, before


def test_what_is_seen_more_is_rounded_more_finely(rounded):
    state, before = rounded
    errors = (state.gaussians().harmonics - before.harmonics)[:, 0].square().sum(1)
    assert errors[1::2].mean() > 16 * errors[::4].mean()
    assert state.latents[1::2, POSITION_SHIFT].mean() > state.latents[::4, POSITION_SHIFT].mean() + 0.5


def test_a_latent_that_passes_a_half_goes_on_to_the_next_step(rounded):
    state, _ = rounded
    state.latents[:4, COLOUR_SHIFT], state.latents[:4, COLOUR] = 3, torch.tensor([16.4, 16.6, 15.3, 21.0])
    snap(state)
    assert state.latents[:4, COLOUR].tolist() == pytest.approx([16.4, 23.6, 8.3, 23.625])


def test_a_trained_file_stores_no_bits_below_the_steps(small_scene):
    fitted = eagles.fit(small_scene, eagles.load_recipe("quick", steps=60), device="cpu")
    latents = codec.decode(codec.encode(fitted.model, fitted.staging))[0][0].latents
    assert len(latents[:, POSITION_SHIFT].unique()) > 2
    assert not (latents[:, :3] % 2 ** latents[:, POSITION_SHIFT, None]).any()
    assert not (latents[:, COLOUR:] % 2 ** latents[:, COLOUR_SHIFT, None]).any()
