"""`eagles train`, as a user meets it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import eagles
from eagles import codec
from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.runs import progress, scenes
from eagles.runs import training as run
from eagles.runs.planning import Options, plan
from eagles.train import main
from eagles.training.config import write_config
from tests.viewer.test_export import embedded


@pytest.fixture
def train(small_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = ["--data", str(small_data), "--preset", "quick", "--steps", "200", "--device", "cpu"]
    return lambda *more: main([*common, *more])


def failure(command, *arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert "\n" not in stop.value.code
    return stop.value.code


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def at_step(monkeypatch, step, action):
    show = progress.Progress.show
    monkeypatch.setattr(
        progress.Progress, "show", lambda self, s: action() if s.step == step else show(self, s)
    )


def test_a_run_leaves_its_scene_scores_and_logs(train, small_scene, tmp_path, capsys):
    train("--out", "a/b")
    folder = tmp_path / "a/b"
    metrics, gaussians = json.loads((folder / "metrics.json").read_text()), eagles.load(folder).gaussians
    assert metrics["psnr"] == eagles.score_views(gaussians, small_scene.held_out_views)["psnr"]
    assert (metrics["bytes"], metrics["photos"]) == ((folder / "scene.eagles").stat().st_size, 24)
    assert (metrics["gaussians"], metrics["train_seconds"] > 0) == (len(gaussians), True)
    printed = capsys.readouterr()
    assert f"PSNR {metrics['psnr']:.2f} dB" in printed.out
    assert "render --ckpt a/b" in printed.out
    assert "left" in printed.err
    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    losses = board.Scalars("training/loss")
    assert losses[-1].value < 0.7 * losses[0].value
    assert board.Images("first view/photo and render")[-1].width == 2 * 96


def test_antialiased_mode_reaches_the_file_through_a_checkpoint(train, monkeypatch):
    at_step(monkeypatch, 5, partial(signal.raise_signal, signal.SIGINT))
    failure(train, "--out", "run", "--antialiased")
    main(["--resume", "--out", "run"])
    assert eagles.load("run").gaussians.antialiased


def test_its_config_repeats_it(train, tmp_path):
    train("--out", "first", "--seed", "3", "--holdout", "5")
    main(["--config", "first/config.toml", "--out", "second", "--device", "cpu"])
    assert (tmp_path / "first/scene.eagles").read_bytes() == (tmp_path / "second/scene.eagles").read_bytes()


@pytest.mark.parametrize(("preset", "step"), [("quick", 70), ("quick", 185), ("paper", 130)])
def test_a_stopped_run_resumes_to_the_same_bytes(train, tmp_path, monkeypatch, preset, step):
    train("--out", "whole", "--preset", preset)
    at_step(monkeypatch, step, partial(signal.raise_signal, signal.SIGTERM))
    assert f"stopped after step {step}" in failure(train, "--preset", preset)
    (stopped,) = (tmp_path / "runs").iterdir()
    assert not (stopped / "scene.eagles").exists()
    train("--preset", preset, "--resume")
    assert (stopped / "scene.eagles").read_bytes() == (tmp_path / "whole/scene.eagles").read_bytes()


def test_a_crash_loses_only_the_steps_since_the_last_checkpoint(train, monkeypatch, capsys):
    def run_out():
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(run, "CHECKPOINT_SECONDS", 0)
        at_step(patch, 10, run_out)
        assert "--max-gaussians" in failure(train, "--out", "run", "--resume")
    main(["--resume", "--out", "run"])
    assert "Resuming after step 9" in capsys.readouterr().err


def test_an_existing_run_is_never_changed(train, tmp_path):
    train("--out", "run")
    before = contents(tmp_path)
    assert "already holds a run" in failure(train, "--out", "run")
    assert "started with steps 200, not 300" in failure(train, "--out", "run", "--resume", "--steps", "300")
    train("--out", "run", "--resume")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("damage", [lambda old: old[: len(old) // 2], lambda old: old[:-9] + b"\x7f" * 9])
def test_a_damaged_checkpoint_is_refused(train, tmp_path, monkeypatch, damage):
    at_step(monkeypatch, 5, partial(signal.raise_signal, signal.SIGINT))
    failure(train, "--out", "run")
    checkpoint = tmp_path / "run/checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    before = contents(tmp_path)
    assert "cannot resume from run/checkpoint.safetensors" in failure(train, "--out", "run", "--resume")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--preset", "fastest"], "no preset 'fastest'; choose from 3dgs"),
        (["--steps", "0"], "steps"),
        (["--max-mb", "0.001"], "--max-mb"),
        (["--holdout", "1"], "holdout"),
        (["--steps", "many"], "--steps"),
        (["--stepz", "3"], "--stepz"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_run(train, tmp_path, arguments, cause):
    assert cause in failure(train, *arguments)
    assert not list(tmp_path.glob("runs/*"))


def test_resuming_repairs_a_finished_run_without_training_again(train, tmp_path, monkeypatch):
    train("--out", "run")
    scene, metrics = tmp_path / "run/scene.eagles", tmp_path / "run/metrics.json"
    content, psnr = scene.read_bytes(), json.loads(metrics.read_text())["psnr"]
    at_step(monkeypatch, 1, pytest.fail)
    scene.write_bytes(content[:100])
    train("--out", "run", "--resume")
    metrics.unlink()
    (tmp_path / "run/checkpoint.safetensors").unlink()
    train("--out", "run", "--resume")
    assert (scene.read_bytes(), json.loads(metrics.read_text())["psnr"]) == (content, psnr)


def test_a_demo_that_stopped_before_training_starts_again(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "write_demo", partial(write_demo, photos=9, size=(48, 32), points=300))
    assert "--max-mb" in failure(main, ["--out", str(tmp_path), "--max-mb", "0.001"])
    main(["--out", str(tmp_path), "--steps", "3", "--device", "cpu"])
    assert (tmp_path / "scene.eagles").exists()


def test_another_preset_keeps_the_limits_of_a_repeated_config(tmp_path):
    write_config(tmp_path / "config.toml", plan(Options(max_mb=2, max_gaussians=900, antialiased=True))[1])
    recipe = plan(Options(config=tmp_path / "config.toml", preset="paper"))[1].recipe
    assert (recipe.steps, recipe.max_mb, recipe.max_gaussians, recipe.antialiased) == (30_000, 2, 900, True)


def test_the_demo_never_replaces_a_capture(small_data, tmp_path):
    shutil.copytree(small_data, tmp_path / "capture")
    before = contents(tmp_path)
    assert "would overwrite" in failure(main, ["--out", str(tmp_path)])
    assert contents(tmp_path) == before


def test_without_held_out_photos_there_are_no_scores(train, tmp_path, capsys):
    train("--out", "run", "--holdout", "0", "--steps", "5")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["psnr"] is None
    assert "no scores" in capsys.readouterr().out


def test_without_data_it_trains_the_demo_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scenes, "write_demo", partial(write_demo, photos=9, size=(48, 32), points=300))
    for _ in range(2):
        main(["--steps", "5"])
    assert sorted(path.parent.name for path in tmp_path.glob("runs/*/scene.eagles")) == ["demo", "demo-2"]


@pytest.mark.parametrize("command", ["train", "render", "eval", "export"])
def test_help_does_not_import_torch(command):
    call = [sys.executable, "-X", "importtime", "-m", f"eagles.{command}", "--help"]
    result = subprocess.run(call, capture_output=True, text=True, check=True, env=os.environ)
    assert f"eagles {command}" in result.stdout
    assert " torch\n" not in result.stderr


def test_another_process_compiles_nothing_again(train, monkeypatch):
    train("--out", "first")
    call = [sys.executable, "-m", "eagles.train", "--config", "first/config.toml", "--device", "cpu"]
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    said = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    assert "data loaded" in said and "data saved" not in said


def test_the_size_limit_holds_for_the_page(train, tmp_path):
    options = "--out", "run", "--max-mb", "0.065", "--page", "site/scene.html"
    train(*options)
    page = (tmp_path / "site/scene.html").read_bytes()
    assert 45_000 < len(page) <= 65_000
    assert len(codec.decode(embedded("site/scene.html"))[0][0]) == len(eagles.load("run").gaussians)
    (tmp_path / "site/scene.html").unlink()
    train(*options, "--resume")
    assert (tmp_path / "site/scene.html").read_bytes() == page
    assert ".html file" in failure(train, "--page", "notes.txt")
    assert "no page is that small" in failure(train, "--page", "a.html", "--max-mb", "0.03")


def test_a_run_from_python_is_the_run_of_the_command(train, small_data, tmp_path):
    train("--out", "shell")
    recipe = eagles.load_recipe("quick", steps=200)
    metrics = eagles.fit_run(small_data, "python", recipe, device="cpu")
    assert (tmp_path / "python/scene.eagles").read_bytes() == (tmp_path / "shell/scene.eagles").read_bytes()
    assert eagles.fit_run(small_data, "python", recipe) == metrics
    with pytest.raises(EaglesError, match="was started with steps 200, not 300"):
        eagles.fit_run(small_data, "python", eagles.load_recipe("quick", steps=300))
