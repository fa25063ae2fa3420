"""What users stored opens, whole, for ever. No file or record in these folders may be changed or removed."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import eagles
from eagles import codec, train
from eagles import eval as evaluate
from eagles.demo import write_demo
from eagles.evaluation.pictures import to_pixels
from eagles.image import container
from eagles.training import checkpoint
from tests.frozen.values import FILES, FOLDER, digest, record_of, values_of
from tests.viewer.javascript import needs_node


def over(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: str(path.relative_to(FOLDER)))


def assert_holds(found, recorded, where):
    """A later release may add fields."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value, f"{where}: {name}")
    elif where.endswith(("rows", "mean sizes")):
        np.testing.assert_allclose(found, recorded, rtol=1e-4, atol=1e-5, err_msg=where)
    else:
        assert found == recorded, where


def test_the_versions_that_are_written_are_frozen():
    versions = {"scenes": codec.VERSION, "pictures": container.VERSION, "runs": checkpoint.VERSION}
    assert all((FOLDER / f"{kind}-{version}").is_dir() for kind, version in versions.items())


@over(FILES)
def test_a_file_holds_what_it_held(path):
    assert_holds(values_of(path), json.loads(record_of(path).read_bytes()), path.name)


@needs_node
@over(FOLDER.rglob("*.eagles"))
def test_a_web_page_reads_the_same_latents(path, in_javascript):
    latents, _ = in_javascript(path.read_bytes())
    assert digest(latents) == json.loads(record_of(path).read_bytes())["latents"]


@over(FOLDER.rglob("*.png"))
def test_a_file_looks_as_it_did(path):
    if (file := path.with_suffix("")).suffix == ".e2d":
        pixels = container.load(file).render()
    else:
        splats = eagles.load(file)
        pixels = to_pixels(
            eagles.rasterize(splats.gaussians, next(iter(splats.staging.cameras.values()))).image
        )
    assert np.abs(pixels.astype(int) - Image.open(path)).mean() < 0.1


@over(path.parent for path in FOLDER.rglob("checkpoint.safetensors"))
def test_a_stopped_run_goes_on(path, tmp_path, capsys):
    run = shutil.copytree(path, tmp_path / "run")
    write_demo(run / "capture", photos=10, size=(64, 48), points=500)
    train.main(["--resume", "--out", str(run), "--device", "cpu"])
    step = json.loads(record_of(path / "checkpoint.safetensors").read_bytes())["step"]
    assert f"Resuming after step {step}" in capsys.readouterr().err
    assert json.loads((run / "metrics.json").read_bytes())["psnr"] > 13


@over(path.parent for path in FOLDER.rglob("metrics.json"))
def test_a_finished_run_keeps_its_scores(path, tmp_path, capsys):
    evaluate.main([str(shutil.copytree(path, tmp_path / "run")), "--no-lpips", "--format", "json"])
    shown, stored = (
        json.loads(capsys.readouterr().out)["mean"],
        json.loads((path / "metrics.json").read_bytes()),
    )
    for name in ("psnr", "ssim", "gaussians", "fps", "train_seconds"):
        assert shown[name] == pytest.approx(stored[name])
