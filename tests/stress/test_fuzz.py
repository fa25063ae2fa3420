"""A damaged file is read or refused: no other exception, crash, hang or large allocation.

Checksums are made right again, or the parsers behind them would never be reached.
"""

import faulthandler
import gzip
import io
import json
import shutil
import struct
import sys
import zipfile
import zlib
from collections import Counter

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

import eagles
from eagles import codec
from eagles.capture.readers.points import write_points
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.evaluation.tables import format_table
from eagles.formats import WRITERS, export_splats
from eagles.image import container
from eagles.model.gaussians import Metadata, Splats
from eagles.rendering.options import RenderOptions
from eagles.runs.exporting import make_page
from eagles.runs.loading import cameras_of
from eagles.runs.rendering import render_scene
from eagles.runs.scoring import Evaluator
from eagles.training import checkpoint
from eagles.training.config import read_config
from eagles.training.loop import train
from tests.capture import exports, scenes
from tests.formats.samples import glb, glb_parts, random_gaussians, spz_4, spz_with_axes
from tests.frozen.values import FOLDER
from tests.stress.mutations import mutated, trials
from tests.viewer.javascript import needs_node
from tests.viewer.test_paths import CROP, DATAPARSER, EYES, link_to, nerfstudio_path

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

MEMORY = 1_500_000_000  # more than the process had
HANG = 180  # seconds for one file, which may be the first to need a kernel compiled


def cap_memory(process):
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + MEMORY, before[1]))
    return before


@pytest.fixture
def fuzz(caplog):
    def run(attempt):
        outcomes, before = Counter(), cap_memory(psutil.Process())
        try:
            for rng in trials():
                faulthandler.dump_traceback_later(HANG, exit=True, file=sys.__stderr__)
                caplog.clear()
                try:
                    attempt(rng)
                    outcomes["read"] += 1
                except EaglesError:
                    outcomes["refused"] += 1
        finally:
            faulthandler.cancel_dump_traceback_later()
            psutil.Process().rlimit(psutil.RLIMIT_DATA, before)
        print(dict(outcomes))
        assert len(outcomes) == 2

    return run


def with_a_part_damaged(content, rng):
    """The header or one chunk of an .eagles file of version 2."""
    found = codec.read_header(content)
    head, parts = content[16 : found.length], [content[each.start : each.end] for each in found.chunks]
    if (index := rng.randrange(-1, len(parts))) < 0:
        head = mutated(head, rng)
    else:
        parts[index], at = mutated(parts[index], rng), len(head) - 39 * (len(parts) - index)
        head = head[:at] + struct.pack("<2I", len(parts[index]), zlib.crc32(parts[index])) + head[at + 8 :]
    head = struct.pack("<I", 16 + len(head)) + head
    return b"".join([content[:8], struct.pack("<I", zlib.crc32(head)), head, *parts])


def resealed(suffix, checksum_at):
    contents = [path.read_bytes() for path in sorted(FOLDER.rglob(f"*{suffix}"))]

    def damaged(rng):
        content = rng.choice(contents)
        if content.startswith(b"EAGLES\2"):
            return with_a_part_damaged(content, rng)
        body = mutated(content[checksum_at + 4 :], rng)
        return content[:checksum_at] + zlib.crc32(body).to_bytes(4, "little") + body

    return damaged


def use(path, rng):
    """As `render` and `view` would."""
    splats = eagles.load(path)
    assert path.suffix == ".eagles" or splats.gaussians.attributes.isfinite().all()
    if len(splats.gaussians) and rng.random() < 0.3:
        camera = next(iter(cameras_of(splats).values())).resized(24, 16)
        assert eagles.rasterize(splats.gaussians, camera).image.shape == (16, 24, 3)
        assert make_page(path).startswith(b"<!doctype html>")


def test_eagles_files(fuzz, tmp_path):
    damaged, path = resealed(".eagles", 8), tmp_path / "a.eagles"

    def attempt(rng):
        path.write_bytes(damaged(rng))
        use(path, rng)

    fuzz(attempt)


@needs_node
def test_eagles_files_in_javascript(fuzz, in_javascript):
    damaged = resealed(".eagles", 8)
    cap_memory(psutil.Process(in_javascript.pid))

    def attempt(rng):
        content = damaged(rng)
        try:
            latents = in_javascript(content)[0]
        except ValueError as error:
            assert str(error).startswith("Error: The scene is damaged")
            with pytest.raises(ValueError, match=r"^(it|the camera|.utf-8.)"):
                codec.decode(content)
            raise EaglesError from error
        try:
            blocks = codec.decode(content)[0]
        except ValueError as error:  # it checks what a page does not use, too
            raise EaglesError from error
        assert np.array_equal(latents, torch.cat([block.latents for block in blocks]))

    fuzz(attempt)


def test_splat_pictures(fuzz):
    damaged = resealed(".e2d", 4)

    def attempt(rng):
        assert container.unpack(damaged(rng)).render((8, 8)).shape == (8, 8, 3)

    fuzz(attempt)


def test_checkpoints(fuzz, tmp_path):
    write_demo(tmp_path, photos=10, size=(64, 48), points=500)
    scene, path = eagles.load_scene(tmp_path), tmp_path / "checkpoint.safetensors"
    sources = sorted(FOLDER.rglob(path.name))

    def inside(source, rng):
        with safetensors.safe_open(source, "np") as file:
            metadata = file.metadata()
        tensors = safetensors.torch.load(source.read_bytes())
        name = rng.choice(sorted(tensors))
        if (way := rng.random()) < 0.5:
            metadata["scalars"] = mutated(metadata["scalars"].encode(), rng).decode(errors="replace")
        elif way < 0.6:
            tensors[name] = rng.choice(list(tensors.values())).clone()
        else:
            raw = tensors[name].numpy().reshape(-1).view(np.uint8)
            raw[:] = np.resize(np.frombuffer(mutated(raw.tobytes(), rng), np.uint8), len(raw))
        metadata["crc32"] = checkpoint._checksum(tensors, metadata["scalars"])
        return safetensors.torch.save(tensors, metadata)

    def attempt(rng):
        source = rng.choice(sources)
        path.write_bytes(mutated(source.read_bytes(), rng) if rng.random() < 0.3 else inside(source, rng))
        state = checkpoint.load_checkpoint(path, torch.device("cpu")).state()
        if state.measures.views == len(scene.training_views):
            next(train(state, scene, read_config(source.with_name("config.toml")).recipe), None)

    fuzz(attempt)


def test_configs_and_metrics(fuzz, tmp_path):
    run = tmp_path / "run"
    sources = [path.parent for path in sorted(FOLDER.rglob("metrics.json"))]

    def attempt(rng):
        shutil.copytree(rng.choice(sources), run, dirs_exist_ok=True)
        path = run / rng.choice(["config.toml", "metrics.json"])
        path.write_bytes(mutated(path.read_bytes(), rng))
        rows = Evaluator(lpips=False).rows([run])
        assert "run" in format_table(rows, rng.choice(["table", "latex", "csv", "json"]))
        read_config(run / "config.toml")

    fuzz(attempt)


def test_other_tools_splat_files(fuzz, tmp_path):
    splats, contents = Splats(random_gaussians(20), Metadata(origin=(1.0, 2.0, 3.0))), {}
    for ending in WRITERS:
        export_splats(splats, tmp_path / f"a{ending}")
        contents[f"a{ending}"] = (tmp_path / f"a{ending}").read_bytes()
    contents["4.spz"] = spz_4(gzip.decompress(contents["a.spz"]))
    contents["axes.spz"] = spz_with_axes(gzip.decompress(contents["a.spz"]), 11, 4)
    plain = (
        contents["a.ply"].replace(b"f_dc_0", b"red").replace(b"f_dc_1", b"green").replace(b"f_dc_2", b"blue")
    )
    contents["plain.ply"] = plain.replace(b"comment ", b"comment Vertical axis: 0.6 0 0.8\ncomment ", 1)

    def attempt(rng):
        name, content = rng.choice(list(contents.items()))
        path, is_inside = tmp_path / name, rng.random() < 0.8
        if name == "a.sog" and is_inside:
            with zipfile.ZipFile(io.BytesIO(content)) as whole, zipfile.ZipFile(path, "w") as archive:
                chosen = rng.choice(whole.namelist() + ["meta.json"] * 8)
                for member in whole.namelist():
                    part = whole.read(member)
                    archive.writestr(member, mutated(part, rng) if member == chosen else part)
        elif name == "a.glb" and is_inside:
            document, binary = glb_parts(content)
            document["nodes"] = [{"children": [1], "scale": [1, 2, 3]}, {"mesh": 0, "rotation": [1, 0, 0, 0]}]
            path.write_bytes(glb(mutated(json.dumps(document).encode(), rng), binary))
        elif name == "a.spz" and is_inside:
            path.write_bytes(gzip.compress(mutated(gzip.decompress(content), rng)))
        else:
            path.write_bytes(mutated(content, rng))
        use(path, rng)

    fuzz(attempt)


def test_camera_paths(fuzz, tmp_path):
    export_splats(Splats(random_gaussians(20)), tmp_path / "a.ply")
    contents = {
        "path.json": json.dumps(nerfstudio_path(EYES, crop=CROP)).encode(),
        "dataparser.json": json.dumps(DATAPARSER).encode(),
        "links.txt": "\n".join(map(link_to, EYES)).encode(),
    }

    def attempt(rng):
        chosen = rng.choice(list(contents))
        for name, content in contents.items():
            (tmp_path / name).write_bytes(mutated(content, rng) if name == chosen else content)
        path, undone = (
            (chosen, None) if chosen == "links.txt" else ("path.json", tmp_path / "dataparser.json")
        )
        settings = {"width": 16, "height": 8, "seconds": 1, "fps": 4, "dataparser_transforms": undone}
        options = RenderOptions(
            tmp_path / "a.ply", tmp_path / "out", path=(str(tmp_path / path),), **settings
        )
        assert render_scene(options)[1] == 4

    fuzz(attempt)


def test_colmap_models_and_transforms(fuzz, tmp_path):
    cameras = scenes.CAMERA, "OPENCV 64 48 50 55 30 25 0.1 0.01 0.001 0.002"
    text = scenes.write_scene(tmp_path / "text", cameras=cameras)
    binary = scenes.write_scene(tmp_path / "binary", cameras=cameras, binary=True)
    listed = shutil.copytree(text / "images", tmp_path / "listed/images").parent
    write_points(listed / "points.ply", np.hstack([scenes.POINTS, abs(scenes.POINTS)]))
    transforms = scenes.write_transforms(listed, k1=0.1, ply_file_path="points.ply", origin=[1, 2, 3])
    files = [(root, path) for root in (text, binary) for path in sorted(root.glob("sparse/0/[cip]*"))]
    files += [(listed, transforms)] * 3 + [(listed, listed / "points.ply")]
    fuzz_scenes(fuzz, files, tmp_path)


def test_rigs_splits_and_other_tools_cameras(fuzz, tmp_path, monkeypatch):
    monkeypatch.setattr("eagles.capture.loading.starting_points", lambda *_: np.zeros((4, 6)))
    metashape, csv, xmp, several = (tmp_path / name for name in ("metashape", "csv", "xmp", "several"))
    for root in (metashape, csv, xmp):
        exports.write_photos(root / "images")
        exports.write_cloud(root / "points.ply")
    lens, polycam = (
        [*exports.LENS[:3], 0.1, 0.01, 0, 0, 0.001, 0],
        exports.write_polycam(tmp_path / "polycam"),
    )
    exports.write_xmps(xmp / "images", lens)
    placement = "<transform><translation>1 2 3</translation><scale>2</scale></transform>"
    files = [
        (
            metashape,
            exports.write_metashape(metashape, None, f"{exports.CALIBRATION}<k1>0.1</k1>", rest=placement),
        ),
        (metashape, metashape / "points.ply"),
        (csv, exports.write_csv(csv, lens)),
        (xmp, xmp / "images/01.xmp"),
        (polycam, polycam / "keyframes/corrected_cameras/101.json"),
    ]
    masked = [frame | {"mask_path": "mask.png"} for frame in scenes.frames()]
    scenes.save(scenes.kept_pixels(0), scenes.write_scene(several, points=[]) / "mask.png")
    exports.write_cloud(several / "a.ply")
    parts = {"frames": masked[2:], "test_frames": masked[:2], "ply_file_path": "a.ply"}
    files.append((several, scenes.write_transforms(several, **parts)))
    for name, text in (
        ("test.txt", "01.png\n"),
        ("split.json", '{"test": ["01.png"]}'),
        ("a.tsv", "filename\tsplit\n01.png\ttest\n"),
    ):
        (root := scenes.write_scene(tmp_path / name)).joinpath(name).write_text(text)
        files.append((root, root / name))
    for suffix in (".txt", ".bin"):
        (root := tmp_path / f"rigs{suffix}").mkdir()
        model = exports.write_rigs(root, suffix)
        exports.write_photos(root / "images", [image.name for image in model.images.values()])
        files += [(root, root / f"{part}{suffix}") for part in ("rigs", "frames")]
    fuzz_scenes(fuzz, files, tmp_path)


def test_zips(fuzz, tmp_path):
    root = scenes.write_scene(tmp_path / "scene", scenes.NAMES[:2], lambda _: scenes.noise(0, (4, 3)))
    whole = exports.write_zip(tmp_path / "a.zip", root).read_bytes()
    start = whole.index(b"PK\1\2")  # of its directory

    def attempt(rng):
        cut = rng.choice([0, start, start, len(whole) - 22])
        (tmp_path / "a.zip").write_bytes(whole[:cut] + mutated(whole[cut:], rng))
        shutil.rmtree(tmp_path / "capture", ignore_errors=True)
        assert eagles.load_scene(tmp_path / "a.zip", workspace=tmp_path / "capture").training_views

    fuzz(attempt)


def fuzz_scenes(fuzz, files, tmp_path):
    def attempt(rng):
        root, path = rng.choice(files)
        content = path.read_bytes()
        path.write_bytes(damaged := mutated(content, rng))
        (tmp_path / f"last-{path.name}").write_bytes(damaged)
        try:
            scene = eagles.load_scene(root)
            for view in scene.training_views[:2]:
                assert view.load_photo().pixels.shape == (view.camera.height, view.camera.width, 3)
        finally:
            path.write_bytes(content)
        assert scene.points.isfinite().all()
        assert scene.point_colours.isfinite().all()
        assert all(view.camera.camera_from_world.isfinite().all() for view in scenes.views_of(scene))

    fuzz(attempt)
