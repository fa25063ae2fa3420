"""Whole fits, through the Python interface."""

from dataclasses import replace
from functools import partial

import numba
import pytest
import torch

import eagles
from eagles import codec
from eagles.errors import EaglesError
from eagles.model.scene import Photo
from eagles.training.measures import Measures
from eagles.training.recipe import preset_names


def encoded(scene, preset="quick", seed=0, **changes):
    fitted = eagles.fit(scene, eagles.load_recipe(preset, **changes), seed, device="cpu")
    return codec.encode(fitted.model, fitted.staging)


@pytest.mark.parametrize(
    ("preset", "least_psnr", "most_bytes"), [("quick", 23, 14), ("paper", 20, 50), ("3dgs", 20, 240)]
)
def test_the_saved_file_matches_photos_that_training_never_saw(
    small_scene, tmp_path, preset, least_psnr, most_bytes
):
    unseen = [replace(view, load_photo=None) for view in small_scene.held_out_views]
    fitted = eagles.fit(replace(small_scene, held_out_views=unseen), eagles.load_recipe(preset, steps=600))
    eagles.save(fitted, tmp_path / "scene.eagles")
    splats = eagles.load(tmp_path / "scene.eagles")
    assert eagles.score_views(splats.gaussians, small_scene.held_out_views)["psnr"] > least_psnr
    assert len(splats.gaussians) > 1.2 * len(small_scene.points)
    assert (tmp_path / "scene.eagles").stat().st_size < most_bytes * len(splats.gaussians) + 6000
    assert list(splats.staging.cameras) == ["000.png", "008.png", "016.png"]


@pytest.mark.parametrize("preset", preset_names())
@pytest.mark.parametrize("steps", [1, 7])
def test_any_number_of_steps_works(small_scene, preset, steps):
    gaussians = codec.decode(encoded(small_scene, preset, steps=steps))[0][0].decode()
    assert len(gaussians) > 100
    assert gaussians.attributes.isfinite().all()


def test_the_seed_alone_decides_the_bytes(small_scene, every_thread):
    first = encoded(small_scene, steps=150)
    numba.set_num_threads(1)
    assert encoded(small_scene, steps=150) == first
    assert encoded(small_scene, steps=150, seed=1) != first


def test_the_penalty_buys_bytes(small_scene):
    free, dear = (len(encoded(small_scene, steps=500, latents={"penalty": p})) for p in (0.0, 0.05))
    assert dear < 0.9 * free


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_limits_are_kept(small_scene, preset):
    assert 0.95 * 30_000 <= len(encoded(small_scene, preset, steps=700, max_mb=0.03)) <= 30_000
    assert 400 < len(codec.decode(encoded(small_scene, preset, steps=300, max_gaussians=500))[0][0]) <= 500


def test_an_impossible_size_is_refused(small_scene):
    with pytest.raises(EaglesError, match="raise --max-mb"):
        encoded(small_scene, max_mb=0.001)


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_training_outlives_views_that_see_nothing(small_scene, preset):
    away = torch.diag(torch.tensor([-1.0, 1, -1, 1]))
    away[2, 3] = -1000
    views = [
        replace(view, camera=replace(view.camera, camera_from_world=away @ view.camera.camera_from_world))
        for view in small_scene.training_views
    ]
    [model], _ = codec.decode(encoded(replace(small_scene, training_views=views), preset, steps=600))
    assert len(model) > 0
    assert model.decode().attributes.isfinite().all()


def test_a_stray_camera_does_not_coarsen_the_position_grid(small_scene):
    *others, last = small_scene.training_views
    pose = last.camera.camera_from_world.clone()
    pose[0, 3] += 1e4
    astray = replace(
        small_scene,
        training_views=[*others, replace(last, camera=replace(last.camera, camera_from_world=pose))],
    )
    clean, strayed = (Measures.of(scene).contraction.radius for scene in (small_scene, astray))
    assert strayed == pytest.approx(clean, rel=0.1)


def test_our_presets_do_not_depend_on_the_scenes_units(small_scene):
    def in_millimetres(view):
        pose = view.camera.camera_from_world.clone()
        pose[:3, 3] *= 1000
        return replace(view, camera=replace(view.camera, camera_from_world=pose))

    views = {
        name: list(map(in_millimetres, getattr(small_scene, name)))
        for name in ("training_views", "held_out_views")
    }
    scores = [
        eagles.score_views(codec.decode(encoded(scene, steps=25))[0][0].decode(), scene.held_out_views)[
            "psnr"
        ]
        for scene in (small_scene, replace(small_scene, points=small_scene.points * 1000, **views))
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.02)


def alphas(gaussians, cameras):
    return torch.stack([eagles.rasterize(gaussians, camera).alpha for camera in cameras])


def with_photos(scene, change):
    views = [replace(v, load_photo=partial(change, v.load_photo())) for v in scene.training_views]
    return replace(scene, training_views=views)


def test_dark_things_are_opaque_and_so_is_the_view_past_the_photos(small_scene):
    dark = with_photos(
        small_scene, lambda photo: Photo(photo.pixels * (photo.pixels.amin(2, keepdim=True) > 150))
    )
    cameras = [view.camera for view in small_scene.held_out_views]
    wider = [replace(camera, focal=(camera.focal[0] / 2, camera.focal[1] / 2)) for camera in cameras]

    def trained(**changes):
        return eagles.fit(dark, eagles.load_recipe("quick", steps=500, **changes)).model.decode()

    over_black, over_colours = (
        1 - alphas(trained(random_background=each, skybox=False), cameras) for each in (False, True)
    )
    assert over_colours.mean() < 0.6 * over_black.mean()
    assert alphas(trained(), wider).min() > 0.98


def test_photos_with_alpha_keep_their_empty_space(small_scene):
    empty = with_photos(
        small_scene, lambda photo: Photo(photo.pixels, torch.zeros(64, 96, dtype=torch.uint8))
    )
    gaussians = eagles.fit(empty, eagles.load_recipe("quick", steps=350)).model.decode()
    assert alphas(gaussians, [view.camera for view in small_scene.held_out_views]).mean() < 0.05


@pytest.mark.parametrize(("name", "least_psnr"), [("tiny_plush", 27), ("truck", 19)])
def test_a_real_scene_trains_to_a_solid_file(real_data, tmp_path, name, least_psnr):
    recipe = eagles.load_recipe("quick", steps=700)
    metrics = eagles.fit_run(real_data / "scenes" / name, tmp_path, recipe, max_width=160)
    assert metrics["psnr"] > least_psnr
    splats = eagles.load(tmp_path)
    assert alphas(splats.gaussians, splats.staging.cameras.values()).min() > 0.9
