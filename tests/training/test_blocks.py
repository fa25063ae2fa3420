"""Training in blocks, alone and under torchrun."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

import eagles
from eagles.runs import blocks
from eagles.runs.planning import Options, plan
from eagles.train import main
from eagles.training.blocks import borrowing, division
from eagles.training.blocks.plan import Plan
from eagles.training.config import read_config
from eagles.training.loop import train
from eagles.training.measures import Measures
from eagles.training.start import initial_state
from scripts.benchmark import town as towns
from tests.training.test_command import failure

CPU, LIMIT = torch.device("cpu"), 40_000


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = tmp_path_factory.mktemp("town")
    towns.main(["--out", str(data), "--photos", "112", "--width", "32"])
    limits = ["--steps", "480", "--max-mb", str(LIMIT / 1e6), "--max-gaussians", "3000"]
    return ["--data", str(data), "--preset", "quick", *limits, "--device", "cpu", "--resume"]


@pytest.fixture(scope="module")
def in_blocks(options, tmp_path_factory):
    run = tmp_path_factory.mktemp("blocks")
    main([*options, "--blocks", "3", "--out", str(run)])
    return run


def metrics_of(run):
    return json.loads((run / "metrics.json").read_bytes())


def test_blocks_score_as_one_piece_does_within_the_same_limits(options, in_blocks, tmp_path):
    main([*options, "--out", str(tmp_path)])
    whole, joined = metrics_of(tmp_path), metrics_of(in_blocks)
    assert [read_config(each / "config.toml").blocks for each in (tmp_path, in_blocks)] == [None, 3]
    assert joined["psnr"] > whole["psnr"] - 0.7  # fourteen small photos score noisily
    assert joined["bytes"] == (in_blocks / "scene.eagles").stat().st_size <= LIMIT
    assert 0.8 * whole["gaussians"] < joined["gaussians"] <= 3000
    assert (joined["steps"], joined["photos"], joined["train_seconds"] > 0) == (480, 112, True)
    assert len(list(in_blocks.glob("blocks/round-*"))) == 1


def test_a_stopped_block_goes_on_to_the_same_bytes(options, in_blocks, tmp_path, monkeypatch, capsys):
    stops = {60, 140}  # before rounding and after

    def show(_, state):
        if state.step in stops:
            stops.remove(state.step)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(blocks.Board, "show", lambda board, state: state.stride and show(board, state))
    assert "continue with" in failure(main, [*options, "--blocks", "3", "--out", str(tmp_path)])
    assert "started with blocks 3" in failure(main, [*options, "--blocks", "2", "--out", str(tmp_path)])
    failure(main, ["--resume", "--out", str(tmp_path)])
    (shares := tmp_path / "blocks/round-10/shares.json").rename(tmp_path / "kept")
    shares.write_text("[")
    assert "to start the blocks again" in failure(main, ["--resume", "--out", str(tmp_path)])
    (tmp_path / "kept").replace(shares)
    main(["--resume", "--out", str(tmp_path)])
    assert "after step 140" in capsys.readouterr().err
    assert (tmp_path / "scene.eagles").read_bytes() == (in_blocks / "scene.eagles").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="gloo is only tried on Linux")
def test_two_ranks_share_the_blocks_and_one_finishes_after_a_kill(options, in_blocks, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    command = [*torchrun, "-m", "eagles.train", *options, "--blocks", "3", "--out", str(tmp_path)]
    one_thread = {**os.environ, "NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=one_thread, stderr=subprocess.PIPE, text=True) as ranks:
        while ranks.poll() is None and not list(tmp_path.glob("blocks/round-[8-9]/block-*")):
            time.sleep(0.02)
        psutil.Process(ranks.pid).children()[-1].kill()
        assert "repeat the command with --resume" in ranks.communicate(timeout=100)[1]
    writers = {file.suffix for file in tmp_path.glob("tensorboard/block*/*")}
    assert len(writers) == 2
    main([*options, "--out", str(tmp_path)])
    assert metrics_of(tmp_path)["psnr"] == pytest.approx(metrics_of(in_blocks)["psnr"], abs=0.4)


def test_steps_on_borrowed_rows_are_those_of_one_table(small_scene):
    floats = {"rounded_after": 1, "harmonic_decay": 0}
    recipe = eagles.load_recipe("quick", steps=20, growth=False, skybox=False, latents=floats)
    whole = initial_state(small_scene, recipe, 0, CPU)
    rows = torch.arange(len(whole))
    lender, borrower = whole.with_rows(rows[300:]), whole.with_rows(rows[:300])
    lender.restored["Borrowing"] = {
        "origins": rows[: len(lender)],
        "influence": torch.zeros(len(lender)),
        "moves": 0,
    }
    loan = borrowing.loan_of(lender, rows)
    borrowed = borrowing.borrowed_state(borrower, {1: loan})
    borrowing.begin_round(borrower, borrowed, torch.zeros(300, 2))
    borrower.recent_loss = whole.recent_loss.clone()
    list(train(borrower, small_scene, recipe, strategies=[borrowing.Borrowing()]))
    list(train(whole, small_scene, recipe))
    changes = borrowing.end_round(borrower, {1: loan["rows"]}, borrowed.latents, len(whole))
    use = borrowing.apply_changes(lender, {0: changes[1]}, averaging=0.7)
    torch.testing.assert_close(borrower.latents, whole.latents[:300], atol=1e-3, rtol=0)
    torch.testing.assert_close(lender.latents, whole.latents[300:], atol=1e-2, rtol=0)  # sent in 16 bits
    torch.testing.assert_close(use[:, 1], whole.importance[300:], atol=1e-6, rtol=1e-2)


class Ages(eagles.Strategy):
    per_gaussian = ("ages",)

    def setup(self, state, scene, recipe):
        self.ages = torch.zeros(len(state))
        self._oldest = getattr(self, "_oldest", 0)

    def after_step(self, state):
        assert len(self.ages) == len(state) == len(state.gaussians())
        self.ages += 1
        self._oldest = max(self._oldest, float(self.ages.max()))


class Small(eagles.LossTerm):
    def __call__(self, sample):
        return 1e-3 * sample.shapes.log_scales.exp().mean()


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_extensions_follow_each_block_through_its_rounds(small_scene, tmp_path, preset):
    recipe, ages = eagles.load_recipe(preset, steps=80), Ages()
    metrics = eagles.fit_run(small_scene, tmp_path, recipe, losses=[Small()], strategies=[ages], blocks=2)
    assert ages._oldest == 40 - 4  # a block's steps, less the coarse scene's share
    assert metrics["psnr"] > 13


def test_the_number_of_blocks_follows_the_place_and_the_memory(small_scene, monkeypatch):
    def blocks_for(scene):
        return division.blocks_for(scene, Measures.of(scene), eagles.load_recipe("default"), CPU)

    small, large = towns.town(500, 16), towns.town(2000, 16)
    orbit = replace(small_scene, training_views=small_scene.training_views * 100)
    assert [blocks_for(each) for each in (small_scene, orbit, small, large)] == [1, 1, 1, 8]
    monkeypatch.setattr(division, "spare_bytes", lambda device: 0)
    monkeypatch.setattr(division, "RESERVE", 10**7)
    assert blocks_for(orbit) == 1 < blocks_for(small)

    views = division.divided_views(large, Measures.of(large), 8)
    assert sorted(sum(views, [])) == list(range(2000))  # noqa: RUF017
    eyes = np.array([view.camera.position.numpy() for view in large.training_views])
    assert max(eyes[each].var(0).sum() for each in views) < eyes.var(0).sum() / 4
    assert Plan(views, 4, 100, [0.1, 1]).scene_of(0, large).held_out_views == []


def test_a_large_place_takes_the_presets_steps_for_each_piece(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("eagles.runs.training.pieces_of", lambda *_: 2)
    (preset := tmp_path / "short.toml").write_text('base = "quick"\nsteps = 10')
    main([*options[:2], "--preset", str(preset), "--blocks", "4", "--device", "cpu"])
    run, config = plan(Options(tmp_path / options[1], preset=str(preset), resume=True))
    assert (config.blocks, config.recipe.steps, metrics_of(run.path)["steps"]) == (4, 20, 20)
    assert "lower --blocks to 98" in failure(main, [*options, "--blocks", "99", "--out", "many"])
