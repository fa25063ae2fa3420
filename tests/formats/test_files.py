import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.lib.recfunctions import drop_fields
from plyfile import PlyData, PlyElement
from scipy.spatial import KDTree

import eagles
from eagles.errors import EaglesError
from eagles.formats import export_splats, load_splats
from eagles.model.gaussians import Gaussians, Metadata, Splats
from tests.formats.samples import NODE_MODULES, needs_npm, random_gaussians

# The largest error in position, log scale, rotation, opacity, base colour and higher harmonics.
TOLERANCES = {
    ".ply": (0, 0, 1e-6, 0, 0, 0),
    ".compressed.ply": (0.001, 0.001, 0.003, 0.002, 0.006, 0.016),
    ".spz": (0.0002, 0.032, 0.003, 0.002, 0.014, 0.016),
    ".sog": (0.0001, 0.01, 0.01, 0.002, 0.015, 0.004),
    ".splat": (0, 4e-5, 0.012, 0.002, 0.007, None),
    ".glb": (1e-6,) * 6,
}
ENDINGS = list(TOLERANCES)


def assert_close(actual, expected, tolerances):
    """Formats reorder the rows, so they are paired by position."""
    assert len(actual) == len(expected)
    if not torch.allclose(actual.positions, expected.positions, atol=1e-4):
        actual = Gaussians(actual.attributes[KDTree(actual.positions).query(expected.positions)[1]])
    turns = [torch.nn.functional.normalize(side.rotations) for side in (actual, expected)]
    errors = [
        actual.positions - expected.positions,
        actual.log_scales - expected.log_scales,
        turns[0] * (turns[0] * turns[1]).sum(dim=1, keepdim=True).sign() - turns[1],
        actual.opacity_logits.sigmoid() - expected.opacity_logits.sigmoid(),
        actual.harmonics[:, 0] - expected.harmonics[:, 0],
    ]
    if tolerances[-1] is not None:
        assert actual.degree == expected.degree
        errors.append(actual.harmonics[:, 1:] - expected.harmonics[:, 1:])
    for error, tolerance in zip(errors, tolerances):
        assert np.abs(error.numpy()).max(initial=0) <= tolerance


def splat_transform(*arguments):
    command = NODE_MODULES / "@playcanvas/splat-transform/bin/cli.mjs"
    subprocess.run(["node", command, "-q", "-w", "-g", "cpu", *arguments], check=True, capture_output=True)


def read_by_splat_transform(path, folder):
    turn = ["--rotate", "180,0,0"] * (path.suffix == ".spz")  # it takes SPZ's axes for a .ply's
    splat_transform(path, *turn, folder / "theirs.csv")
    with (folder / "theirs.csv").open() as file:
        columns = dict(zip(file.readline().strip().split(","), np.loadtxt(file, delimiter=",", ndmin=2).T))
    higher = sum(name.startswith("f_rest") for name in columns) // 3
    names = "x y z scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3 opacity f_dc_0 f_dc_1 f_dc_2".split()  # noqa: SIM905
    names += [f"f_rest_{channel * higher + index}" for index in range(higher) for channel in range(3)]
    if turn:  # a Gaussian's own axes turn too, which changes nothing that shows
        w, x, y, z = (columns[f"rot_{index}"] for index in range(4))
        columns |= {"rot_0": -x, "rot_1": w, "rot_2": z, "rot_3": -y}
    return Gaussians(torch.from_numpy(np.column_stack([columns[name] for name in names])).float())


def saved(gaussians, path):
    export_splats(Splats(gaussians), path)
    return path


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("count", "degree"), [(1, 3), (257, 0), (600, 1), (256, 2), (600, 3)])
def test_round_trip(tmp_path, ending, count, degree):
    gaussians = random_gaussians(count, degree)
    before = gaussians.attributes.clone()
    path = saved(gaussians, tmp_path / "new folder" / f"Café{ending.upper()}")
    assert_close(load_splats(path).gaussians, gaussians, TOLERANCES[ending])
    assert torch.equal(gaussians.attributes, before)


@pytest.mark.parametrize("ending", ENDINGS)
def test_batches_change_nothing_and_leave_no_copies_of_the_scene(tmp_path, monkeypatch, ending):
    gaussians = random_gaussians(20_000)
    gaussians.attributes[:, 14:] = gaussians.attributes[torch.arange(20_000) % 50, 14:]  # for a small palette
    whole = saved(gaussians, tmp_path / f"whole{ending}")
    expected = load_splats(whole).gaussians
    monkeypatch.setattr("eagles.formats.packing.BATCH", 1024)
    tracemalloc.start()
    try:
        batched = saved(gaussians, tmp_path / f"batched{ending}")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_close(load_splats(batched).gaussians, expected, [1e-6] * 6)
    assert peak < 1.5 * gaussians.attributes.nbytes


@needs_npm
@pytest.mark.parametrize("ending", [ending for ending in ENDINGS if ending != ".glb"])  # which it only writes
def test_splat_transform_reads_our_files(tmp_path, ending):
    gaussians = random_gaussians()
    theirs = read_by_splat_transform(saved(gaussians, tmp_path / f"ours{ending}"), tmp_path)
    tolerances = [None if limit is None else 1.1 * limit + 1e-6 for limit in TOLERANCES[ending]]
    assert_close(theirs, gaussians, tolerances)


@needs_npm
@pytest.mark.parametrize(
    ("ending", "sog"), [(".compressed.ply", "3"), (".spz", "3"), (".sog", "2"), (".sog", "3")]
)
def test_we_read_splat_transforms_files_as_it_does(tmp_path, ending, sog):
    theirs = tmp_path / f"theirs{ending}"
    splat_transform(
        "-i", "1", "--sog-version", sog, saved(random_gaussians(100), tmp_path / "ours.ply"), theirs
    )
    assert_close(load_splats(theirs).gaussians, read_by_splat_transform(theirs, tmp_path), [1e-4] * 6)


@needs_npm
def test_three_sees_spz_with_y_up_and_the_antialiasing_flag(tmp_path):
    gaussians = random_gaussians(1, antialiased=True)
    script = """
        import { readFileSync } from "node:fs";
        import { SPZLoader } from "three/addons/loaders/SPZLoader.js";
        const geometry = new SPZLoader().parse(new Uint8Array(readFileSync(process.argv[1])).buffer);
        console.log(JSON.stringify([[...geometry.attributes.position.array], geometry.userData.antialiased]));
    """
    command = ["node", "--input-type=module", "-e", script, saved(gaussians, tmp_path / "a.spz")]
    position, antialiased = json.loads(subprocess.check_output(command, cwd=NODE_MODULES.parent))
    x, y, z = gaussians.positions[0].tolist()
    assert position == pytest.approx([x, -y, -z], abs=2e-4)
    assert antialiased


def test_every_real_file_opens_or_is_refused_by_name(real_data):
    patterns = ("*.ply", "*.spz", "*.sog", "*.splat", "meta.json")
    files = [file for pattern in patterns for file in (real_data / "formats").rglob(pattern)]
    assert len(files) >= 16
    for file in files:
        assert len(load_splats(file).gaussians) >= 3
    with pytest.raises(EaglesError, match=r"does not read \.ksplat"):
        load_splats(real_data / "formats/splat-transform/minimal.ksplat")


@needs_npm
@pytest.mark.parametrize(
    "name",
    [
        "splat-transform/minimal-v2.spz",
        "metalsplatter/test-splat.3-points-from-train.spz",
        "playcanvas/wave_0001.sog",
        "playcanvas/6_0/meta.json",
    ],
)
def test_real_files_read_as_in_splat_transform(real_data, tmp_path, name):
    path = real_data / "formats" / name
    assert_close(load_splats(path).gaussians, read_by_splat_transform(path, tmp_path), [1e-3] * 6)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("antialiased", [False, True])
def test_flag_and_origin_are_kept_or_the_user_is_told(tmp_path, caplog, ending, antialiased):
    origin = (4_100_000.25, -5e6, 1e-7)
    export_splats(
        Splats(random_gaussians(9, 1, antialiased), Metadata(origin=origin)), tmp_path / f"a{ending}"
    )
    splats = load_splats(tmp_path / f"a{ending}")
    assert splats.gaussians.antialiased == (antialiased and ending != ".splat")
    assert ("antialiased" in caplog.text) == (antialiased and ending in (".splat", ".glb"))
    assert splats.staging.origin == ((0, 0, 0) if ending in (".spz", ".splat") else origin)
    assert "4100000.25" in caplog.text


@pytest.mark.parametrize("scale", [0.003, 2500])
def test_spz_fits_its_positions_to_the_scene(tmp_path, scale):
    gaussians = random_gaussians(50)
    gaussians.positions.mul_(scale)
    gaussians.log_scales.add_(np.log(scale))
    tolerances = (0.002 * scale, *TOLERANCES[".spz"][1:])
    assert_close(load_splats(saved(gaussians, tmp_path / "a.spz")).gaussians, gaussians, tolerances)


@pytest.mark.parametrize(
    ("ending", "column", "value", "nearest", "told"),
    [
        (".spz", 20, 1.5, 1, "harmonics"),
        (".spz", 21, -1.5, -1, "harmonics"),
        (".spz", 12, 5, 10 / 3, "base colours"),
        (".spz", 4, 8, 95 / 16, "sizes"),
        (".spz", 4, -15, -10, None),  # a flat Gaussian looks the same
        (".compressed.ply", 20, -6, -4, "harmonics"),
        (".compressed.ply", 12, 5, 5, None),
        (".splat", 12, 3, np.pi**0.5, "colours"),
        (".splat", 12, -3, -(np.pi**0.5), None),  # black either way
        *((ending, column, 9, 9, None) for ending in (".ply", ".sog") for column in (4, 12, 20)),
    ],
)
def test_what_a_format_cannot_hold_is_clipped_and_told(
    tmp_path, caplog, ending, column, value, nearest, told
):
    gaussians = random_gaussians(50, 0 if ending == ".splat" else 1)
    gaussians.attributes[:3, column] = value
    loaded = load_splats(saved(gaussians, tmp_path / f"a{ending}")).gaussians
    gaussians.attributes[:3, column] = nearest
    assert_close(loaded, gaussians, [0.05] * 6)
    assert [f"3 of 50 Gaussians had {told}" in line for line in caplog.messages] == [True] * bool(told)


def test_lost_harmonics_and_a_scene_too_small_for_spz_are_told(tmp_path, caplog):
    gaussians = random_gaussians(50)
    saved(gaussians, tmp_path / "a.splat")
    assert "harmonics left out" in caplog.text
    gaussians.log_scales.sub_(9)
    saved(gaussians, tmp_path / "a.spz")
    assert "50 of 50 Gaussians had sizes raised" in caplog.text


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are Unicode")
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_path_need_not_be_utf_8(tmp_path, ending):
    gaussians, name = random_gaussians(9), os.fsdecode(b"caf\xe9")
    path = saved(gaussians, tmp_path / name / f"{name}{ending}")
    assert_close(load_splats(path).gaussians, gaussians, TOLERANCES[ending])


def test_spz_refuses_a_scene_that_it_would_ruin(tmp_path):
    gaussians = random_gaussians(50)
    gaussians.positions[0] = 1e7
    with pytest.raises(EaglesError, match="--crop"):
        saved(gaussians, tmp_path / "a.spz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variant", ["text", "big-endian doubles", "shuffled", "postshot", "flat"])
def test_plys_as_other_tools_write_them(tmp_path, variant):
    gaussians = random_gaussians(20, 1)
    rows = np.array(PlyData.read(saved(gaussians, tmp_path / "clean.ply"))["vertex"].data)
    if variant == "big-endian doubles":
        rows = rows.astype([(name, ">f8") for name in rows.dtype.names])
    if variant == "shuffled":
        names = sorted(rows.dtype.names)
        rows = rows[names].astype([(name, "f4") for name in names])
    if variant == "flat":
        rows = drop_fields(rows, "scale_2")
        gaussians.log_scales[:, 2] = -30
    comments = (
        ["postshot.anti_aliasing=1"]
        if variant == "postshot"
        else ["origin unknown", "each element is a splat"]
    )
    order = ">" if variant == "big-endian doubles" else "<"
    PlyData([PlyElement.describe(rows, "vertex")], variant == "text", order, comments).write(
        tmp_path / "a.ply"
    )
    loaded = load_splats(tmp_path / "a.ply").gaussians
    assert_close(loaded, gaussians, [1e-6] * 6)
    assert loaded.antialiased == (variant == "postshot")


def test_a_sog_codebook_may_begin_with_null(tmp_path):
    shutil.unpack_archive(saved(random_gaussians(600), tmp_path / "a.sog"), tmp_path / "a", "zip")
    meta = json.loads((tmp_path / "a/meta.json").read_text())
    meta["scales"]["codebook"][0] = None
    (tmp_path / "a/meta.json").write_text(json.dumps(meta))
    assert_close(load_splats(tmp_path / "a").gaussians, load_splats(tmp_path / "a.sog").gaussians, [0.1] * 6)


@pytest.mark.parametrize("ending", ENDINGS)
def test_undrawable_rows_are_dropped_and_full_opacity_is_kept(tmp_path, caplog, ending):
    gaussians = random_gaussians(20)
    gaussians.positions[0, 1], gaussians.rotations[1], gaussians.opacity_logits[2] = np.nan, 0, np.inf
    loaded = load_splats(saved(gaussians, tmp_path / f"a{ending}")).gaussians
    assert_close(loaded, replace(gaussians, attributes=gaussians.attributes[2:]), TOLERANCES[ending])
    assert loaded.attributes.isfinite().all()
    assert "2 Gaussians" in caplog.text


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_cut_or_foreign_file_is_refused_by_name(tmp_path, ending):
    path = saved(random_gaussians(30), tmp_path / f"a{ending}")
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for broken in (content[:-5], content[:17], rng.bytes(3200), b"<!doctype html> 404 Not Found..." * 4):
        path.write_bytes(broken)
        with pytest.raises(EaglesError, match=path.name):
            load_splats(path)


@pytest.mark.parametrize("count", [19_000_000, 4_000_000_000])
def test_a_count_is_not_believed(tmp_path, count):
    header = f"ply\nformat ascii 1.0\nelement vertex {count}\nproperty list uchar int x\nend_header\n"
    (tmp_path / "a.ply").write_text(header)
    (tmp_path / "a.spz").write_bytes(gzip.compress(struct.pack("<4sII4B", b"NGSP", 3, count, 3, 12, 0, 0)))
    with zipfile.ZipFile(saved(random_gaussians(9), tmp_path / "a.sog")) as archive:
        archive.extractall(tmp_path)
    meta = tmp_path / "meta.json"
    meta.write_text(json.dumps(json.loads(meta.read_text()) | {"count": count}))
    for name in ("a.ply", "a.spz", "meta.json"):
        with pytest.raises(EaglesError, match=r"too short|the limit|wrong size"):
            load_splats(tmp_path / name)


def test_wrong_paths_are_named(tmp_path):
    points = np.ones(3, [(name, "f4") for name in "xyz"])
    PlyData([PlyElement.describe(points, "vertex")]).write(tmp_path / "points.ply")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.toml").touch()
    for name, message in [("points.ply", "not Gaussians"), ("absent", "there is no"), ("run", "--resume")]:
        with pytest.raises(EaglesError, match=message):
            eagles.load(tmp_path / name)
    with pytest.raises(EaglesError, match=r"\.spz"):
        saved(random_gaussians(), tmp_path / "a.obj")


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_a_comment_may_be_in_any_language(tmp_path, encoding):
    path = saved(random_gaussians(9), tmp_path / "a.ply")
    expected = load_splats(path).gaussians.attributes
    comment = "comment 创建于 2024年\n".encode(encoding)
    (tmp_path / "b.ply").write_bytes(path.read_bytes().replace(b"element", comment + b"element", 1))
    assert load_splats(tmp_path / "b.ply").gaussians.attributes.equal(expected)
