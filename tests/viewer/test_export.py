from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import eagles
from eagles import codec
from eagles.export import main
from eagles.formats import export_splats, load_splats
from eagles.formats.edits import turned
from eagles.maths.metrics import psnr
from eagles.model.gaussians import Metadata, Splats
from eagles.model.latents import Decoder, LatentGaussians
from eagles.raster import rasterize
from eagles.runs.planning import EMPTY_PAGE_MB
from tests.formats.samples import camera_at, random_gaussians
from tests.viewer.pages import RING, embedded, exported, room, saved, stage_in

RIGHT_HALF = ["--crop", "0", "-1e9", "-1e9", "1e9", "1e9", "1e9"]


def test_a_page_holds_the_files_gaussians_and_little_else(run):
    main(["--ckpt", str(run), "--out", "site/a.html"])
    content = (run / "scene.eagles").read_bytes()
    assert torch.equal(
        codec.decode(embedded("site/a.html"))[0][0].latents, codec.decode(content)[0][0].latents
    )
    assert Path("site/a.html").stat().st_size <= 1.4 * len(content) + 100_000


@pytest.mark.parametrize("source", ["a.eagles", "a.ply", "unshifted.ply"])
def test_a_page_holds_no_photo_name_and_no_place_on_earth(run, source):
    place = 386_000.0, 6_174_000.0, 40.0
    [model], metadata = codec.load_latents(run / "scene.eagles")
    codec.save(Path("a.eagles"), model, replace(metadata, origin=place))
    export_splats(load_splats("a.eagles"), "a.ply")
    (far := model.decode()).positions.add_(torch.tensor(place))
    export_splats(Splats(far), "unshifted.ply")
    main(["--ckpt", source, "--out", "a.html"])
    [shown], kept = codec.decode(embedded("a.html"))
    assert (kept.cameras, kept.origin) == ({}, (0, 0, 0))
    assert b".png" not in embedded("a.html") + Path("a.html").read_bytes()
    assert shown.decode().positions.median(0).values.norm() < 10
    stage = stage_in(Path("a.html"))
    assert np.abs([[stop["at"], stop["to"]] for stop in stage["stops"]]).max() < 1000
    assert np.abs(stage["route"]).max() < 1000


@pytest.mark.parametrize("out", ["a.ply", "a.html"])
def test_what_is_cropped_or_dropped_is_gone_from_the_file(run, out):
    main(["--ckpt", str(run), "--out", out, "--degree", "1", *RIGHT_HALF])
    result = load_splats(out).gaussians if out == "a.ply" else codec.decode(embedded(out))[0][0].decode()
    whole = eagles.load(run).gaussians
    expected = whole.harmonics[whole.positions[:, 0] >= 0, :4]
    assert 0 < len(result) < len(whole)
    assert torch.allclose(result.harmonics.sort(dim=0).values, expected.sort(dim=0).values, atol=1e-5)


def test_another_format_loses_nothing_visible_in_a_page(tmp_path):
    gaussians = random_gaussians(antialiased=True)
    export_splats(Splats(gaussians), tmp_path / "a.ply")
    main(["--ckpt", str(tmp_path / "a.ply"), "--out", str(tmp_path / "a.html")])
    shown = codec.decode(embedded(tmp_path / "a.html"))[0][0].decode()
    assert psnr(*(rasterize(side, camera_at((1, 0, -3))).image for side in (shown, gaussians))) > 42


def test_upright_undoes_a_tilt(tmp_path):
    cameras = {str(x): camera_at((3 * np.sin(x), -1, 3 * np.cos(x))) for x in range(6)}
    level = Splats(random_gaussians(), Metadata(cameras))
    tilted = turned(level, Rotation.from_rotvec([2.0, 0.3, 0.5]))
    codec.save(
        tmp_path / "a.eagles",
        LatentGaussians(tilted.gaussians.attributes, Decoder.identity(59)),
        tilted.staging,
    )
    main(["--ckpt", str(tmp_path / "a.eagles"), "--out", str(tmp_path / "a.ply"), "--upright"])
    heights = load_splats(tmp_path / "a.ply").gaussians.positions[:, 1]
    assert torch.allclose(heights, level.gaussians.positions[:, 1], atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.ply"], "the file being read"),
        (["--out", "b.ply", "--upright"], "--data"),
        (["--out", "b.ply", "--up", "0,0,0"], "--up takes"),
        (["--out", "b.ply", "--distance", "1,2", "0,0,0", "1"], "two points"),
        (["--out", "b.ply", "--distance", "1,2,3", "1,2,3", "1"], "two different points"),
        (["--out", "b.ply", "--distance", "1,2,3", "0,0,0", "nan"], "above 0"),
        (["--out", "b.ply", "--background", "white"], "only a web page"),
        (["--out", "b.html", "--background", "whit"], "takes a colour"),
        (["--out", "b.html", "--viewpoints", "b.html#at=1,2,3"], "no usable `to`"),
        (["--out", "b.obj"], r"\.html"),
        (["--out", "b.ply", "--crop", "5", "5", "5", "6", "6", "6"], "no Gaussians"),
    ],
)
def test_refusals_write_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    export_splats(Splats(random_gaussians()), "a.ply")
    with pytest.raises(SystemExit, match=message):
        main(["--ckpt", "a.ply", "--degree", "0", *arguments])
    assert [path.name for path in tmp_path.iterdir()] == ["a.ply"]
    assert load_splats("a.ply").gaussians.degree == 3


def test_a_page_without_its_scene_weighs_what_a_size_limit_allows_for(tmp_path):
    places = np.random.default_rng(0).uniform(-1, 1, (200, 2, 3)) * [[1], [9]]
    cameras = {str(index): camera_at(*place.tolist()) for index, place in enumerate(places)}
    page = exported(saved(tmp_path / "a.eagles", room(), cameras), "--title", "é" * 100)
    assert len(stage_in(page)["route"]) > 90
    assert page.stat().st_size - len(embedded(page)) * 4 / 3 < 1e6 * EMPTY_PAGE_MB <= 60_000


@pytest.mark.parametrize(
    ("up", "direction"), [("y", (0, 1, 0)), ("-z", (0, 0, -1)), ("-3,0,4", (-0.6, 0, 0.8))]
)
def test_a_chosen_up_holds_in_a_file_and_in_a_page(tmp_path, up, direction):
    gaussians = random_gaussians()
    export_splats(Splats(gaussians, Metadata(up=(1.0, 0.0, 0.0))), tmp_path / "a.ply")
    main(["--ckpt", str(tmp_path / "a.ply"), "--out", str(tmp_path / "b.ply"), "--up", up])
    stood = load_splats(tmp_path / "b.ply")
    assert np.allclose(-stood.gaussians.positions[:, 1], gaussians.positions.numpy() @ direction, atol=1e-5)
    assert stood.staging.up == pytest.approx((0, -1, 0), abs=1e-6)
    stage = stage_in(exported(tmp_path / "a.ply", "--up", up))
    assert stage["up"] == pytest.approx(direction)
    assert np.dot(stage["stops"][0]["up"], direction) > 0.9


@pytest.mark.parametrize("point", ["-1,2,0", "a.html#at=9,9,9&to=-1,2,0&up=0,-1,0&fov=50"])
def test_a_known_distance_sets_the_scale(tmp_path, point):
    gaussians = random_gaussians()
    file, out = saved(tmp_path / "a.eagles", gaussians, RING), tmp_path / "a.ply"
    main(["--ckpt", str(file), "--out", str(out), "--distance", point, "2,6,0", "15", "--up", "z"])
    before = rasterize(gaussians, camera_at((1, -3, 1), up=(0, 0, 1))).image
    after = rasterize(load_splats(out).gaussians, camera_at((3, -3, -9))).image
    assert psnr(before, after) > 50


def test_an_author_chooses_the_first_view_and_the_stops(tmp_path):
    file = saved(tmp_path / "a.eagles", random_gaussians(), RING)
    links = [f"https://example.org/a.html#at={x},0,-5&to=0,0,0&up=0,-1,0&fov=90" for x in (1, 2)]
    first, *others = stage_in(exported(file, "--viewpoints", links[0]))["stops"]
    assert (first["at"], first["lens"]["focal"][1]) == (
        [1, 0, -5],
        pytest.approx(first["lens"]["height"] / 2),
    )
    assert others
    assert [stop["at"][0] for stop in stage_in(exported(file, "--viewpoints", *links))["stops"]] == [1, 2]
