"""`eagles compress`, as a user meets it."""

import re
from dataclasses import replace

import pytest
import torch
from scipy.spatial.transform import Rotation

import eagles
from eagles import codec
from eagles.compress import main
from eagles.compression import cameras
from eagles.compression.pruning import dispensable
from eagles.evaluation.scores import render_clamped
from eagles.formats.edits import turned
from eagles.maths.metrics import psnr
from eagles.model.gaussians import Gaussians, Metadata, Splats
from eagles.model.latents import Decoder, LatentGaussians
from eagles.rendering.influence import influence
from eagles.runs import compressing as job
from tests.formats.samples import camera_at, random_gaussians

UNSEEN = [camera_at(eye, size=(160, 120)) for eye in [(0.3, -1, -4), (3, 2, 1), (-1, 0.2, 2.5)]]


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch):
    monkeypatch.setattr(cameras, "SIDES", (128, 128))
    monkeypatch.setattr(cameras, "TRIAL_SIDE", 32)
    monkeypatch.setattr(cameras, "TRIALS", (96, 48))


@pytest.fixture
def compress(tmp_path):
    def run(splats, *options, steps=60):
        eagles.save(splats, tmp_path / "in.ply")
        files = ["--ckpt", tmp_path / "in.ply", "--out", tmp_path / "new/out.eagles"]
        main([str(word) for word in (*files, "--steps", steps, "--device", "cpu", *options)])
        return eagles.load(tmp_path / "new/out.eagles"), (tmp_path / "new/out.eagles").stat().st_size

    return run


def likeness(a, b, views=UNSEEN):
    return min(float(psnr(render_clamped(a, camera), render_clamped(b, camera))) for camera in views)


@pytest.mark.parametrize(("degree", "antialiased"), [(0, True), (1, False), (3, True)])
def test_a_file_keeps_its_look_degree_flag_and_origin(compress, degree, antialiased):
    original = random_gaussians(2000, degree, antialiased)
    result, size = compress(Splats(original, Metadata(origin=(4e6, -2.5, 7.0))), steps=80)
    assert (result.gaussians.degree, result.gaussians.antialiased) == (degree, antialiased)
    assert (result.staging.origin, result.staging.cameras) == ((4e6, -2.5, 7.0), {})
    assert likeness(result.gaussians, original) > 34
    assert size < original.attributes.nbytes / 4


def test_empty_space_stays_empty(compress):
    original = random_gaussians(300, 0)
    original.harmonics[:] = -2  # black, so that only alpha shows it
    result, _ = compress(Splats(original), steps=200)
    before, after = (eagles.rasterize(each, UNSEEN[0]).alpha for each in (original, result.gaussians))
    assert psnr(before, after) > 36


def test_one_gaussian_is_enough(compress):
    original = random_gaussians(1)
    assert likeness(compress(Splats(original), steps=30)[0].gaussians, original) > 40


def test_gaussians_that_do_not_show_go(compress, monkeypatch):
    monkeypatch.setattr(job, "CHOSEN", 5)
    original = random_gaussians(2000, 0)
    original.opacity_logits[::2] = -9
    result, _ = compress(Splats(original), steps=100)
    assert 800 < len(result.gaussians) < 1100
    assert likeness(result.gaussians, original) > 34


def test_a_part_that_no_camera_saw_is_not_pruned():
    gaussians, worth = random_gaussians(228), torch.cat([torch.tensor([1.0, 0]).repeat(64), torch.zeros(100)])
    gaussians.opacity_logits[worth == 0] = -20
    going = dispensable(gaussians, worth, UNSEEN, 50).nonzero()[:, 0].tolist()
    assert len(going) > 60
    assert set(going) <= set(range(1, 128, 2))


def test_cameras_get_inside_a_closed_room_whichever_way_is_up():
    walls, furniture = random_gaussians(4000, 0), random_gaussians(2000, 0, seed=1)
    walls.positions.mul_(4 / walls.positions.abs().amax(1, keepdim=True))
    walls.log_scales[:], walls.opacity_logits[:] = -1.3, 6
    furniture.log_scales[:] = -4
    room = turned(
        Splats(Gaussians(torch.cat([walls.attributes, furniture.attributes]))), Rotation.random(rng=0)
    )
    seen = influence(room.gaussians, cameras.tuning_cameras(room.gaussians, [], 96))
    assert (seen[4000:] > 1).float().mean() > 0.95
    assert (seen[:4000] > 1).float().mean() > 0.95


def test_photos_improve_it_and_held_out_ones_are_only_scored(compress, trained, monkeypatch, capsys):
    scene, tuned_on = eagles.load_scene(trained / "scene", holdout=4), []
    train = job.train
    monkeypatch.setattr(
        job,
        "train",
        lambda s, seen, *rest, **more: tuned_on.extend(seen.training_views) or train(s, seen, *rest, **more),
    )
    original = eagles.load(trained / "run").gaussians
    result, _ = compress(Splats(original), "--data", trained / "scene", "--holdout", 4, steps=150)
    assert [view.name for view in tuned_on] == [view.name for view in scene.training_views]
    assert list(result.staging.cameras) == [view.name for view in scene.held_out_views]
    before, after = (
        eagles.score_views(g, scene.held_out_views)["psnr"] for g in (original, result.gaussians)
    )
    assert re.findall(r"PSNR (\S+) dB", capsys.readouterr().out) == [f"{before:.2f}", f"{after:.2f}"]
    trained_before, trained_after = (
        eagles.score_views(each, scene.training_views)["psnr"] for each in (original, result.gaussians)
    )
    assert trained_after > trained_before


def test_the_size_limit_is_met_and_used(compress):
    assert 0.85 * 30_000 < compress(Splats(random_gaussians(3000)), "--max-mb", 0.03)[1] <= 30_000


def test_a_file_that_would_grow_is_copied(trained, tmp_path):
    main(["--ckpt", str(trained / "run"), "--out", str(tmp_path / "a.eagles"), "--steps", "30"])
    assert (tmp_path / "a.eagles").read_bytes() == (trained / "run/scene.eagles").read_bytes()


def test_a_file_keeps_its_cameras(trained, tmp_path):
    original = eagles.load(trained / "run")
    floats = LatentGaussians(original.gaussians.attributes, Decoder.identity(59))
    codec.save(tmp_path / "floats.eagles", floats, original.staging)
    main(["--ckpt", str(tmp_path / "floats.eagles"), "--out", str(tmp_path / "a.eagles"), "--steps", "60"])
    result = eagles.load(tmp_path / "a.eagles")
    assert list(result.staging.cameras) == list(original.staging.cameras)
    assert likeness(result.gaussians, original.gaussians, original.staging.cameras.values()) > 30
    assert (tmp_path / "a.eagles").stat().st_size < (tmp_path / "floats.eagles").stat().st_size / 4


def test_photos_of_another_scene_are_refused(compress, trained):
    original = random_gaussians()
    with pytest.raises(SystemExit, match="another scene"):
        compress(Splats(replace(original, attributes=original.attributes - 50)), "--data", trained / "scene")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "run/scene.eagles"], "is the file being read"),
        (["--out", "link.eagles"], "is the file being read"),
        (["--out", "other/scene.eagles"], "belongs to a run"),
        (["--out", "a.ply"], "one .eagles file"),
        (["--out", "a.eagles", "--max-mb", "0.0001"], "raise --max-mb"),
        (["--out", "a.eagles", "--max-mb", "-1"], "positive --max-mb"),
        (["--out", "a.eagles", "--steps", "0"], "too few"),
    ],
)
def test_bad_options_lose_nothing(trained, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    content, source = (trained / "run/scene.eagles").read_bytes(), tmp_path / "run/scene.eagles"
    source.parent.mkdir()
    source.write_bytes(content)
    (tmp_path / "link.eagles").symlink_to(source)
    (tmp_path / "other").symlink_to(trained / "run")
    with pytest.raises(SystemExit, match=cause):
        main(["--ckpt", "run", *options])
    assert source.read_bytes() == content
    assert not (tmp_path / "a.eagles").exists()
