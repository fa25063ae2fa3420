"""The parts of the method, each against its definition."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.fft
import torch
from msgspec import structs
from scipy.spatial import KDTree

from eagles.maths.geometry import rotation_matrices
from eagles.model.gaussians import HIGHER_HARMONICS, LOG_SCALE, OPACITY_LOGIT, ROTATION
from eagles.model.scene import Photo
from eagles.raster.contract import Statistic
from eagles.raster.fused import FusedPass
from eagles.training.coding import Hyperparameters, coding_for
from eagles.training.density import InfluencePruning, densification_for
from eagles.training.loop import train
from eagles.training.recipe import load_recipe
from eagles.training.size_limit import SizeLimit
from eagles.training.start import initial_state
from eagles.training.state import Children
from eagles.training.targets import Faults, Target, Targets

CPU = torch.device("cpu")


def start(scene, preset, step=0, **changes):
    recipe = load_recipe(preset, **changes)
    state = initial_state(scene, recipe, 0, CPU)
    state.step = step
    return state, recipe


def now(coding, state):
    return Hyperparameters.unpacked(coding.hyperparameters(state).packed())


def densify(state, scene, recipe):
    strategy = densification_for(recipe, state.measures)
    strategy.setup(state, scene, recipe)
    strategy.after_step(state)


def covariances(gaussians):
    axes = rotation_matrices(gaussians.rotations) * gaussians.log_scales.exp()[:, None]
    return axes @ axes.mT


def test_gaussians_start_at_the_points_as_wide_as_their_neighbours_are_far(small_scene):
    gaussians = start(small_scene, "3dgs")[0].gaussians()
    distances = torch.cdist(gaussians.positions.double(), small_scene.points.double()).sort()
    assert distances.values[:, 0].max() < 1e-6
    expected = distances.values[:, 1:4].square().mean(1).sqrt()
    np.testing.assert_allclose(gaussians.log_scales.exp(), expected[:, None].expand(-1, 3), rtol=1e-3)
    colours = gaussians.harmonics[:, 0] * 0.28209479 + 0.5
    np.testing.assert_allclose(colours, small_scene.point_colours[distances.indices[:, 0]], atol=1e-6)
    np.testing.assert_allclose(gaussians.opacity_logits.sigmoid(), 0.1, rtol=1e-5)


def test_the_papers_decoders_and_rates(small_scene):
    state, recipe = start(small_scene, "paper", step=15_000)
    decoder, coding = state.model().decoder, coding_for(recipe)
    rates = coding.row_update(state, now(coding, state)).rates
    weight, gains = decoder.weight.detach(), state.decoder[-2, HIGHER_HARMONICS].detach()
    harmonic, turning, opaque = map(state.latents_of, (HIGHER_HARMONICS, ROTATION, OPACITY_LOGIT))
    assert [int(own.sum()) for own in (harmonic, turning, opaque, ~decoder.rounded)] == [16, 8, 1, 9]
    cosines = scipy.fft.dct(np.eye(45), norm="ortho")[:16]
    np.testing.assert_allclose(weight[harmonic, HIGHER_HARMONICS] / gains, cosines, atol=1e-5)
    np.testing.assert_allclose((state.latents @ weight)[0, ROTATION], [1, 0, 0, 0], atol=1e-5)
    np.testing.assert_allclose(rates[harmonic], 1.25e-4 / gains.norm(), rtol=1e-5)
    np.testing.assert_allclose(rates[turning], 1e-3 / weight[turning].norm(), rtol=1e-5)
    assert (float(rates[opaque]), float(weight[opaque].sum())) == pytest.approx((0.05, -0.5))
    eyes = torch.stack([view.camera.position for view in small_scene.training_views])
    assert float(rates[0]) == pytest.approx(1.1 * float((eyes - eyes.mean(0)).norm(dim=1).max()) * 1.6e-5)


def test_the_decoder_steps_as_torchs_adam_does_and_its_cosines_stay(small_scene):
    state, recipe = start(small_scene, "paper")
    before, twin = state.decoder.detach().clone(), state.decoder.detach().clone().requires_grad_()
    adam, random = torch.optim.Adam([twin], lr=1e-4, eps=1e-15), torch.Generator().manual_seed(0)
    for state.step in range(1, 6):
        twin.grad = torch.randn(twin.shape, generator=random)
        state.decoder.grad = twin.grad.clone()
        adam.step()
        coding_for(recipe).step_decoder(state, now(coding_for(recipe), state))
    expected = torch.where(state.decoder_rates > 0, twin, before)
    np.testing.assert_allclose(state.decoder.detach(), expected.detach(), atol=1e-6)
    assert int((state.decoder != before).sum()) == (45 + 45) + (8 * 4 + 4) + (1 + 1)


def test_moments_and_statistics_follow_their_rows(small_scene):
    state, _ = start(small_scene, "3dgs")
    labels = torch.arange(1.0, len(state) + 1)[:, None]
    state.latents[:, -1:] = state.first_moments[:] = state.second_moments[:] = state.statistics[:] = labels
    state.latents[2, 4] = torch.nan
    child = state.latents[[7]] * -1
    state.edit_rows(labels[:, 0] % 2 == 1, Children(torch.tensor([7]), child, inheritance=1))
    label, is_child = state.latents[:, -1], state.latents[:, -1] < 0
    assert sorted(label.tolist()) == [-8, 1, *range(5, len(labels) + 1, 2)]
    assert torch.equal(state.first_moments[:, 0], label * ~is_child)
    assert torch.equal(state.second_moments[:, 0], label.abs())
    assert torch.equal(state.statistics[:, 0], torch.where(is_child, 4, label))


def test_densification_clones_small_splits_large_and_drops_faint(small_scene):
    state, recipe = start(small_scene, "3dgs", step=600)
    count, extent = len(state), state.measures.extent
    state.latents[:, -1] = torch.arange(count)
    state.latents[0, LOG_SCALE], state.latents[1, LOG_SCALE] = (
        math.log(0.009 * extent),
        math.log(0.016 * extent),
    )
    state.latents[2, OPACITY_LOGIT] = -5.4
    state.statistics[:, Statistic.VIEWS] = 10
    state.statistics[:4, Statistic.GRADIENT] = torch.tensor([2.1e-3, 2.1e-3, 2.1e-3, 1.9e-3])
    parent = state.latents[1].clone()
    densify(state, small_scene, recipe)
    label = state.latents[:, -1].long()
    assert label.bincount().tolist() == [2, 2, 0] + [1] * (count - 3)
    assert torch.equal(*state.latents[label == 0])
    halves = state.latents[label == 1]
    np.testing.assert_allclose(halves[:, LOG_SCALE].exp(), 0.01 * extent, rtol=1e-5)
    assert all(0 < distance < 5 * 0.016 * extent for distance in (halves - parent)[:, :3].norm(dim=1))
    assert not state.statistics[:, Statistic.GRADIENT].any()


def test_an_opacity_reset_goes_through_the_decoder(small_scene):
    state, recipe = start(small_scene, "paper", step=2500)
    own = state.latents_of(OPACITY_LOGIT)
    state.first_moments[:] = 1
    state.latents[0, own] = 10
    densify(state, small_scene, recipe)
    assert sorted(set(state.latents[:, own].flatten().tolist())) == pytest.approx([-2 * math.log(1 / 99), 10])
    assert torch.equal(state.first_moments[0], (~own).float())


@pytest.mark.parametrize("alike", [False, True])
def test_influence_pruning_drops_the_lowest_share_but_never_all(small_scene, alike):
    state, recipe = start(small_scene, "paper", step=5100)
    influence = torch.rand(len(state), generator=torch.Generator().manual_seed(0)) * (not alike)
    state.statistics[:, Statistic.INFLUENCE] = state.first_moments[:, 0] = influence
    InfluencePruning(recipe).after_step(state)
    expected = influence if alike else influence[influence > np.quantile(influence, 0.15)]
    assert sorted(state.first_moments[:, 0].tolist()) == sorted(expected.tolist())
    assert not state.statistics[:, Statistic.INFLUENCE].any()


def test_fine_rounding_of_every_attribute_keeps_the_gaussians(small_scene):
    names = "position", "log_scale", "rotation", "opacity", "colour", "harmonic"
    fine = {f"{name}_step": 1e-3 for name in names} | {"harmonic_latents": 45}
    state, recipe = start(small_scene, "quick", latents=fine)
    coding = coding_for(recipe)
    state.latents[:, 3:] += torch.randn(len(state), 56, generator=torch.Generator().manual_seed(0)) / 2
    state.step, before = coding.last_float_step, state.gaussians()
    coding.after_step(state)
    after = state.gaussians()
    assert state.rounded.all()
    np.testing.assert_allclose(after.positions, before.positions, rtol=0.01, atol=0.01)
    np.testing.assert_allclose(after.attributes[:, 10:], before.attributes[:, 10:], atol=2e-3)
    errors = (covariances(after) - covariances(before)).norm(dim=(1, 2)) / covariances(before).norm(
        dim=(1, 2)
    )
    assert errors.max() < 0.01


def no_faults(views):
    return Faults(*torch.zeros(len(Faults._fields), views, 6))


def test_each_pass_shows_every_view_once_shrunk_as_the_paper_does(small_scene):
    state, recipe = start(small_scene, "paper")
    views = small_scene.training_views
    targets, shown = Targets(views, recipe, state, lambda: no_faults(len(views))), []
    for state.step in range(1, 2 * len(views) + 1):
        _, target = targets.at(state.step)
        shown += [
            k
            for k, v in enumerate(views)
            if torch.allclose(v.camera.position, target.viewpoint.numbers[12:15])
        ]
    assert sorted(shown[: len(views)]) == sorted(shown[len(views) :]) == list(range(len(views)))
    assert shown[: len(views)] != shown[len(views) :]
    assert (target.viewpoint.width, target.viewpoint.height, target.viewpoint.numbers[-1]) == (28, 19, 1)
    cv2 = pytest.importorskip("cv2")
    expected = cv2.resize(views[shown[-1]].load_photo().pixels.numpy().astype(np.float32), (28, 19))
    np.testing.assert_allclose(
        target.photo_like(torch.empty(19, 28, 3), antialiased=False)[0], expected, atol=1.01
    )


def test_empty_space_takes_the_steps_background(small_scene):
    state, recipe = start(small_scene, "3dgs")
    view = small_scene.training_views[0]
    photo = Photo(view.load_photo().pixels, torch.zeros(64, 96, dtype=torch.uint8))
    _, target = Targets([replace(view, load_photo=lambda: photo)], recipe, state, lambda: no_faults(1)).at(1)
    background = target.viewpoint.fields.background
    assert (target.photo_like(torch.empty(64, 96, 3), antialiased=False)[0] == background).all()
    assert background.min() > 0


def test_masked_pixels_get_no_gradient_and_their_colours_change_none(small_scene, monkeypatch):
    def d_image(hidden_colour):
        view, seen = small_scene.training_views[0], []
        photo = Photo(view.load_photo().pixels.where(mask[..., None], hidden_colour), mask=mask)
        scene = replace(small_scene, training_views=[replace(view, load_photo=lambda: photo)])
        monkeypatch.setattr(FusedPass, "backward_and_step", lambda _, d_image, *others: seen.append(d_image))
        state, recipe = start(scene, "3dgs")
        next(train(state, scene, recipe))
        return seen[0]

    mask = torch.arange(96).expand(64, 96) >= 40
    assert not d_image(0)[~mask].any()
    assert (d_image(0)[mask] != 0).float().mean() > 0.99
    assert torch.equal(d_image(0), d_image(255))


def test_coincident_points_start_as_they_should_from_a_small_tree(small_scene, monkeypatch):
    points = torch.cat([small_scene.points, small_scene.points[:1].expand(5000, 3), small_scene.points[1:2]])
    sizes = []
    monkeypatch.setattr("eagles.training.start.KDTree", lambda some: sizes.append(len(some)) or KDTree(some))
    gaussians = start(replace(small_scene, points=points, point_colours=0 * points), "3dgs")[0].gaussians()
    distances = torch.cdist(gaussians.positions.double(), points.double()).topk(4, largest=False).values
    expected = distances[:, 1:].square().mean(1).sqrt()
    np.testing.assert_allclose(gaussians.log_scales[:, 0].exp(), expected, rtol=1e-3, atol=1e-3)
    assert sizes == [len(small_scene.points) + 4]


@pytest.mark.parametrize(("max_mb", "rises"), [(0.001, True), (10, False)])
def test_the_size_limit_steers_the_penalty(small_scene, max_mb, rises):
    state, recipe = start(small_scene, "quick", steps=1200, latents={"rounded_after": 0.9})
    coding = coding_for(structs.replace(recipe, max_mb=max_mb))
    state.step = 1080
    coding.after_step(state)
    state.step = 1090
    before = coding.penalties(state)[-1] * len(state)
    SizeLimit(coding).after_step(state)
    assert coding.penalties(state)[-1] * len(state) / before == pytest.approx(1.5 if rises else 0.5)


def test_a_round_of_densification_fades_opacities(small_scene):
    state, recipe = start(small_scene, "quick", growth={"fading": 0.01, "pruned_after": 0})
    rounds = recipe.growth.rounds.steps(recipe.steps)
    state.step = rounds[0]
    densify(state, small_scene, recipe)
    faded = 0.1 - 0.01 * rounds.step / 100
    assert float(state.shapes().opacity_logits.sigmoid().max()) == pytest.approx(faded, abs=1e-5)


def test_harmonic_bands_come_one_at_a_time_but_not_in_a_warm_start(small_scene):
    state, recipe = start(small_scene, "paper")

    def degrees():
        targets = Targets(small_scene.training_views, recipe, state, lambda: None)
        return [targets.look(step, False).degree for step in (999, 1000, 2000, 3000, 9000)]

    assert degrees() == [0, 1, 2, 3, 3]
    state.is_warm_start = True
    assert degrees() == [3] * 5


def test_the_backdrop_adds_far_points(small_scene):
    bare, backed = (start(small_scene, "quick", backdrop=share)[0].shapes() for share in (0.0, 0.06))
    assert 0 < len(backed) - len(bare) < 0.06 * 4 * len(bare) / 2  # these cameras look mostly at the ground


def test_a_shrunk_photo_counts_no_pixel_that_a_masked_one_went_into():
    mask = torch.arange(96).expand(64, 96) >= 41
    pixels = (~mask[..., None]).expand(64, 96, 3).to(torch.uint8) * 255
    shrunk, counted = Target(None, pixels, None, mask).photo_like(torch.empty(19, 28, 3), True)
    assert counted.any()
    assert not (shrunk * counted).any()
