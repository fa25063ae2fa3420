"""What only the CPU back end does."""

import math

import pytest
import torch

from eagles.model.gaussians import Gaussians
from eagles.raster.contract import Look, RowUpdate, Statistic, Viewpoint
from eagles.raster.cpu import CpuBackend
from tests.raster.scenes import as_floats, in_world, tilted_camera

SHEETS, ALPHA = 290, 0.03


def test_training_skips_only_what_is_all_but_hidden():
    """Sheets one behind another, each of which takes the same share of the light that is left."""
    camera, backend = tilted_camera(37, 9), CpuBackend()
    sheets = Gaussians.from_parts(
        in_world(camera, torch.full((SHEETS, 2), 0.5), torch.linspace(2, 3, SHEETS)),
        torch.full((SHEETS, 3), math.log(500)),
        torch.ones(SHEETS, 4),
        torch.full((SHEETS,), ALPHA).logit(),
        torch.zeros(SHEETS, 1, 3),
    )
    light = (1 - ALPHA) ** torch.arange(SHEETS + 1)
    model, statistics = as_floats(sheets.attributes), torch.zeros(SHEETS, len(Statistic))
    render = backend.forward(model, Viewpoint.of(camera, Look()), with_alpha=True)
    assert 1 / 512 < 1 - render.alpha.max() <= 1 - render.alpha.min() < 1 / 256

    moments, rates = torch.zeros(2, SHEETS, 14), torch.zeros(14)
    update = RowUpdate(*moments, rates, rates, False, torch.tensor(0.0))
    render.backward_and_step(torch.ones(9, 37, 3), update, statistics)
    influence, seen = statistics[:, Statistic.INFLUENCE], light[:-1] > 1 / 64
    assert influence[seen] == pytest.approx(37 * 9 * ALPHA * light[:-1][seen], rel=1e-3)
    assert not influence[light[:-1] < 1 / 128].any()

    frame = backend.rasterize(sheets, camera, Look(), with_depth=False)
    assert 1 - float(frame.alpha.mean()) == pytest.approx(float(light[-1]), rel=1e-2)
