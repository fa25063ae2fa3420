"""The parts of the GPU check that need no GPU."""

import pkgutil
import tarfile
from importlib import import_module
from pathlib import Path

import pytest
import safetensors.torch
import torch

import scripts
from eagles.capture import load_scene
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.maths.metrics import psnr
from eagles.raster import use_backend
from eagles.raster.cpu import CpuBackend
from scripts.gpu_check import bundle, check, speed, working
from scripts.gpu_check.comparing import FIXTURE_CAMERA, errors, outputs
from scripts.gpu_check.options import Options
from scripts.gpu_check.stock import stock_scores
from scripts.gpu_check.task import Task
from tests.raster.conftest import replace_extension  # noqa: F401

RECORDED = Path(__file__).parents[1] / "raster" / "gsplat-on-a-gpu.safetensors"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_demo(folder := tmp_path_factory.mktemp("scene"), photos=9, size=(48, 32), points=150)
    return folder


def test_every_script_imports():
    names = [module.name for module in pkgutil.walk_packages(scripts.__path__, "scripts.")]
    assert "scripts.gpu_check.check" in names
    for name in names:
        import_module(name)


@pytest.mark.parametrize(
    ("part", "last_row"),
    [
        (working.commands, "train --preset 3dgs"),
        (working.examples, "relocation"),
        (working.agreement, "influence"),
        (working.guards, "with no memory to spare"),
        (speed.profile, "a step, rounded"),
    ],
)
def test_a_part_runs_to_its_end_on_the_cpu(data, tmp_path, part, last_row):
    (preset := tmp_path / "short.toml").write_text('base = "quick"\nsteps = 120')
    task = Task(part, "cpu", Options(data, tmp_path, str(preset)), steps=100)
    task.folder.mkdir()
    with use_backend("cpu"):
        assert list(dict(part(task)))[-1] == last_row


def test_a_part_that_fails_is_reported_with_its_cause(tmp_path):
    rows = check.isolated(Task(working.agreement, "cpu", Options(tmp_path / "lost", tmp_path)))
    assert "lost does not exist" in rows["FAILED"]


def test_the_cpu_computes_what_gsplats_kernels_did_on_a_gpu():
    recorded = safetensors.torch.load_file(RECORDED)
    found = outputs(CpuBackend(), recorded["attributes"], FIXTURE_CAMERA, recorded["d_image"])
    assert max(errors(found, recorded).values()) < 1e-4


def test_the_stock_loop_learns(data, replace_extension):  # noqa: F811
    replace_extension(import_module("tests.raster.stand_in"))
    scores = stock_scores(load_scene(data), torch.device("cpu"), every=7)
    first, second = next(scores), next(scores)
    assert second["psnr"] > first["psnr"] + 0.2
    assert (second["steps"], second["seconds"] > first["seconds"]) == (14, True)


def test_a_bundle_holds_the_code_and_the_same_scene_within_its_size(data, tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "download_wheels", lambda folder, python: folder.mkdir(parents=True))
    with pytest.raises(EaglesError, match="raise --bundle-mb"):
        bundle.write_bundle(tmp_path / "b.tar", data, 0.01, "3.12")
    assert not list(tmp_path.iterdir())
    bundle.write_bundle(tmp_path / "b.tar", data, 10, "3.12")
    with tarfile.open(tmp_path / "b.tar") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "eagles-gpu-check"
    assert all((folder / name).is_file() for name in ("check.sh", "configs/default.toml", "eagles/train.py"))
    for packed, given in zip(
        load_scene(folder / "scene").held_out_views, load_scene(data).held_out_views, strict=True
    ):
        assert torch.allclose(packed.camera.camera_from_world, given.camera.camera_from_world, atol=1e-4)
        assert psnr(packed.load_photo().over(), given.load_photo().over()) > 25
