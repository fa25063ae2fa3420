"""Splat files that say which axes they are in, or have plain colours."""

import gzip

import numpy as np
import plyfile
import pytest
import torch
from numpy.lib.recfunctions import append_fields, drop_fields

import eagles
from eagles import export
from eagles.errors import EaglesError
from eagles.formats import export_splats, load_splats
from eagles.model.camera import Camera
from eagles.model.gaussians import Splats
from eagles.runs.loading import cameras_of, up_for
from tests.formats.samples import camera_at, random_gaussians, spz_with_axes

SYSTEMS = [
    "LDB",
    "RDB",
    "LUB",
    "RUB",
    "LDF",
    "RDF",
    "LUF",
    "RUF",
    "LFD",
    "RFD",
    "LFU",
    "RFU",
    "LBD",
    "RBD",
    "LBU",
    "RBU",
]
IN_OURS = {"R": (1, 0, 0), "L": (-1, 0, 0), "D": (0, 1, 0), "U": (0, -1, 0), "F": (0, 0, 1), "B": (0, 0, -1)}


@pytest.mark.parametrize(("number", "system"), list(enumerate(SYSTEMS, 1)))
def test_an_spz_in_any_axes_looks_the_same_from_the_same_place(tmp_path, number, system):
    export_splats(Splats(random_gaussians(200)), path := tmp_path / "a.spz")
    plain = load_splats(path).gaussians
    path.write_bytes(spz_with_axes(gzip.decompress(path.read_bytes()), number, 3 + number % 3 % 2))
    # The same numbers now mean other directions, so a camera must move, and may be mirrored, to see the same.
    move = np.eye(4)
    move[:3, :3] = np.array([IN_OURS[letter] for letter in system]).T * [1, -1, -1]
    camera, mirror = camera_at((1.5, -1, -2.5)), np.diag([np.linalg.det(move), 1, 1, 1])
    pose = torch.from_numpy(mirror @ camera.camera_from_world.numpy() @ move.T).float()
    image = eagles.rasterize(load_splats(path).gaussians, Camera(pose, camera.focal, (32, 24), 64, 48)).image
    expected = eagles.rasterize(plain, camera).image
    assert (image.flip(1) if mirror[0, 0] < 0 else image).sub(expected).abs().max() < 0.01 < expected.std()


@pytest.mark.parametrize("dropped", [[], ["opacity"]])
def test_a_linear_opacity_overrules_the_logit(tmp_path, dropped):
    export_splats(Splats(random_gaussians(4)), path := tmp_path / "a.ply")
    rows = drop_fields(plyfile.PlyData.read(path, mmap=False)["vertex"].data, dropped)
    rows = append_fields(rows, "opacity_linear", np.float32([0, 0.25, 1, 1.7]), usemask=False)
    plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")]).write(path)
    assert load_splats(path).gaussians.opacity_logits.sigmoid() == pytest.approx([0, 0.25, 1, 1], abs=1e-6)


def test_unknown_axes_are_refused(tmp_path):
    export_splats(Splats(random_gaussians(5)), path := tmp_path / "a.spz")
    path.write_bytes(spz_with_axes(gzip.decompress(path.read_bytes()), 17, 4))
    with pytest.raises(EaglesError, match="unknown axes 17"):
        load_splats(path)


def write_ply(path, colours=None, comments=()):
    export_splats(Splats(gaussians := random_gaussians(50, degree=0)), path)
    rows = plyfile.PlyData.read(path, mmap=False)["vertex"].data
    if colours is not None:
        rows = drop_fields(rows, ["f_dc_0", "f_dc_1", "f_dc_2"])
        rows = append_fields(rows, ["red", "green", "blue"], list(colours.T), usemask=False)
    plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")], comments=list(comments)).write(path)
    return gaussians


@pytest.mark.parametrize(("kind", "white"), [("u1", 255), ("u2", 65535), ("f4", 1), ("f4", 255)])
def test_plain_colours(tmp_path, kind, white):
    colours = np.random.default_rng(0).random((50, 3))
    original = write_ply(tmp_path / "a.ply", (colours * white).astype(kind))
    gaussians = load_splats(tmp_path / "a.ply").gaussians
    np.testing.assert_allclose(gaussians.harmonics[:, 0] / (2 * np.sqrt(np.pi)) + 0.5, colours, atol=1 / 255)
    assert torch.equal(gaussians.positions, original.positions)


def test_a_byte_is_an_opacity_but_no_other_attribute(tmp_path):
    write_ply(path := tmp_path / "a.ply")
    rows, levels = plyfile.PlyData.read(path, mmap=False)["vertex"].data, np.arange(1, 251, 5, dtype=np.uint8)

    def load_with(old, new):
        changed = append_fields(drop_fields(rows, old), new, levels, usemask=False)
        plyfile.PlyData([plyfile.PlyElement.describe(changed, "vertex")]).write(path)
        return load_splats(path).gaussians

    for name in ("opacity", "alpha"):
        assert load_with("opacity", name).opacity_logits.sigmoid().ravel() == pytest.approx(
            levels / 255, abs=1e-6
        )
    with pytest.raises(EaglesError, match="scale_1 is an integer"):
        load_with("scale_1", "scale_1")


@pytest.mark.parametrize(
    ("comment", "up"),
    [
        ("Vertical Axis: z", (0, 0, 1)),
        ("Vertical axis: y", (0, -1, 0)),
        ("Vertical axis: 0 2 0", (0, 1, 0)),
        ("Vertical axis: 0.6 -0.8 0", (0.6, -0.8, 0)),
    ],
)
def test_a_declared_up_is_shown_kept_and_stood_upright(tmp_path, comment, up):
    original = write_ply(path := tmp_path / "a.ply", comments=[comment])
    splats = load_splats(path)
    assert torch.equal(splats.gaussians.positions, original.positions)
    assert up_for(path, splats, None) == pytest.approx(up)
    assert all(camera.camera_from_world[1, :3].numpy() @ up < -0.9 for camera in cameras_of(splats).values())
    export_splats(splats, tmp_path / "b.ply")
    assert load_splats(tmp_path / "b.ply").staging.up == pytest.approx(up)
    export.main(["--ckpt", str(path), "--out", str(tmp_path / "c.ply"), "--upright"])
    upright = load_splats(tmp_path / "c.ply")
    np.testing.assert_allclose(-upright.gaussians.positions[:, 1], original.positions.numpy() @ up, atol=1e-5)
    assert upright.staging.up == pytest.approx((0, -1, 0), abs=1e-9)
