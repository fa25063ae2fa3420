"""A tiny finished run, trained once for all the tests that read one."""

import shutil

import pytest

from eagles import train
from eagles.demo import write_demo


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A folder with `scene`, of ten photos, and `run`, which held out 000, 004 and 008."""
    folder = tmp_path_factory.mktemp("trained")
    write_demo(folder / "scene", photos=10, size=(64, 48), points=500)
    settings = ["--preset", "quick", "--steps", "60", "--holdout", "4", "--device", "cpu"]
    train.main(["--data", str(folder / "scene"), "--out", str(folder / "run"), *settings])
    return folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch, capsys):
    """A copy at runs/a, trained on `scene`, in a new working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "scene", "scene")
    config = shutil.copytree(trained / "run", tmp_path / "runs/a") / "config.toml"
    lines = [line for line in config.read_text().splitlines() if not line.startswith("data =")]
    config.write_text("\n".join([f"data = '{tmp_path / 'scene'}'", *lines]))
    capsys.readouterr()
    return config.parent
