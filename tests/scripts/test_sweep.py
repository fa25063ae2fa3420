from dataclasses import replace

import numpy as np
import pytest

import eagles
from eagles.demo import write_demo
from eagles.errors import EaglesError
from scripts.sweep import Options, effects, run


def test_effects_are_told_from_the_scenes_and_the_noise():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (400, 2))
    figures = signs @ [[0.3], [-0.1]] + np.repeat([[20], [30]], 200, 0) + rng.normal(0, 0.2, (400, 1))
    found, errors = effects(signs, figures, 2)
    assert found[:, 0] == pytest.approx([0.3, -0.1], abs=0.03)
    assert errors[:, 0] == pytest.approx([0.01, 0.01], rel=0.15)


def test_a_sweep_never_sees_held_out_photos_and_carries_on(tmp_path, monkeypatch, capsys):
    write_demo(tmp_path / "demo", photos=10, size=(32, 24), points=1000)
    held_out = {view.name for view in eagles.load_scene(tmp_path / "demo").held_out_views}
    fit, seen = eagles.fit, []

    def watched(scene, *arguments):
        seen.append({view.name for view in scene.training_views + scene.held_out_views})
        return fit(scene, *arguments)

    monkeypatch.setattr(eagles, "fit", watched)
    options = Options((tmp_path / "demo",), ("growth.gaussians",), factor=3, runs=4, steps=10, out=tmp_path)
    run(options)
    table = capsys.readouterr().out
    assert float(table.splitlines()[-1].split("|")[4].split()[0]) > 0.05  # more Gaussians take more bytes
    run(options)
    assert capsys.readouterr().out == table
    assert len(seen) == 4 and not held_out & set.union(*seen)
    with pytest.raises(EaglesError, match="has no number"):
        run(replace(options, settings=("rates.nothing",)))
