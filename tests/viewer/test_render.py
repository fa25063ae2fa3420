import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import eagles
from eagles import codec, export
from eagles.formats import export_splats
from eagles.model.gaussians import Metadata, Splats
from eagles.raster import rasterize
from eagles.render import main
from eagles.rendering.influence import influence
from tests.formats.samples import camera_at, random_gaussians

HELD_OUT = ["000.png", "004.png", "008.png"]


def pixels(path):
    return np.asarray(Image.open(path))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))


def test_held_out_views_need_no_photos_and_give_the_runs_score(run):
    Path("scene").rename("away")
    for _ in range(2):
        main(["--ckpt", str(run)])
    assert listing(run / "renders") == HELD_OUT
    scores = [
        peak_signal_noise_ratio(pixels(f"away/images/{n}"), pixels(run / "renders" / n)) for n in HELD_OUT
    ]
    assert np.mean(scores) == pytest.approx(json.loads((run / "metrics.json").read_text())["psnr"], abs=0.02)


def test_depth_comparison_and_pruning(run):
    main(["--ckpt", str(run), "--out", "out", "--depth", "--compare", "--prunable", "0.15"])
    render = pixels("out/004.png")
    photo, middle, error = np.hsplit(pixels("out/compare/004.png"), 3)
    assert np.array_equal(photo, pixels("scene/images/004.png"))
    assert np.array_equal(middle, render)
    assert np.corrcoef(error.sum(2).ravel(), np.abs(photo - 1.0 * render).sum(2).ravel())[0, 1] > 0.8

    splats = eagles.load(run)
    expected = rasterize(splats.gaussians, splats.staging.cameras["004.png"], with_depth=True).depth
    assert np.array_equal(np.load("out/depth/004.npy"), expected)
    assert pixels("out/depth/004.png").std() > 10
    whole, kept, removed = np.hsplit(pixels("out/pruning/004.png"), 3)
    assert peak_signal_noise_ratio(whole, kept) > 25
    assert 0 < removed.mean() < whole.mean() / 3


def test_influence_adds_up_to_the_pictures_coverage():
    gaussians, cameras = random_gaussians(), [camera_at((0, 0, -3)), camera_at((0, 0, -3), (1, 0, 0))]
    gaussians.positions[0] = torch.tensor([0, 0, -9])
    result = influence(gaussians, cameras)
    coverage = sum(float(rasterize(gaussians, camera).alpha.sum()) for camera in cameras)
    assert (float(result[0]), float(result.sum())) == (0, pytest.approx(coverage, rel=1e-4))


@pytest.mark.parametrize("path", ["orbit", "capture"])
def test_a_fly_through_is_smooth(tmp_path, path):
    export_splats(Splats(random_gaussians()), tmp_path / "a.ply")
    options = ["--path", path, "--seconds", "2", "--width", "64", "--depth"]
    main(["--ckpt", str(tmp_path / "a.ply"), "--out", str(tmp_path / "new/a.mp4"), *options])
    with av.open(tmp_path / "new/a.mp4") as video:
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()], float)
    assert frames.shape == (60, 36, 128, 3)
    changes = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
    assert 1 < changes.max() < 2 * changes.min()


def test_a_file_without_cameras_is_seen_from_a_ring_or_from_a_scenes(run):
    export.main(["--ckpt", str(run), "--out", "a.ply"])
    main(["--ckpt", "a.ply", "--width", "80"])
    assert listing("renders/a") == [f"orbit_{index}.png" for index in range(8)]
    assert pixels("renders/a/orbit_0.png").std() > 10
    main(["--ckpt", "a.ply", "--data", "scene", "--holdout", "4", "--out", "posed"])
    main(["--ckpt", str(run)])
    assert np.abs(pixels("posed/004.png") - 1.0 * pixels(run / "renders/004.png")).max() <= 1


def test_photos_are_never_replaced(run):
    before = Path("scene/images/000.png").read_bytes()
    with pytest.raises(SystemExit, match="part of the input"):
        main(["--ckpt", str(run), "--out", "scene/images"])
    assert Path("scene/images/000.png").read_bytes() == before


def test_names_stay_apart_and_inside_the_folder(run):
    [model], metadata = codec.load_latents(run / "scene.eagles")

    def render(names):
        cameras = dict.fromkeys(names, metadata.cameras["000.png"])
        codec.save(Path("a.eagles"), model, Metadata(cameras))
        main(["--ckpt", "a.eagles", "--out", "out"])

    render(["a.jpg", "A.png", "left/é 1.2.JPG", "right/é 1.2.JPG"])
    assert listing("out") == ["A.png.png", "a.jpg.png", "left/é 1.2.png", "right/é 1.2.png"]
    shutil.rmtree("out")
    for name in ("../a.jpg", str(Path("a.jpg").absolute()), "..\\a.jpg", ""):
        with pytest.raises(SystemExit, match="no path in a folder"):
            render([name])
    assert not Path("a.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.png"], "a folder or an .mp4"),
        (["--out", "a.mp4", "--compare"], "no photos"),
        (["--out", "a.mp4", "--seconds", "nan"], "--seconds"),
        (["--width", "0"], "--width"),
        (["--prunable", "15"], "--prunable"),
    ],
)
def test_bad_options_are_named(run, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["--ckpt", str(run), *arguments])


def test_a_small_picture_is_the_large_one_shrunk(run):
    for width in ("64", "16"):
        main(["--ckpt", str(run), "--out", width, "--width", width, "--depth"])
    large, small = (Image.open(f"{width}/000.png") for width in ("64", "16"))
    assert np.abs(np.asarray(large.reduce(4), float) - np.asarray(small)).max() <= 1
    depths = [np.median(np.load(f"{width}/depth/000.npy")) for width in ("64", "16")]
    assert depths[1] == pytest.approx(depths[0], rel=0.1)
