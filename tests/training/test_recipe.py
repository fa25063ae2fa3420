import pytest

import eagles
from eagles.errors import EaglesError
from eagles.training.recipe import load_recipe, preset_names
from eagles.training.targets import resolution_at


def test_the_presets():
    assert preset_names() == ["3dgs", "best", "default", "paper", "paper-fast", "paper-small", "quick"]


@pytest.mark.parametrize("name", ["paper", "paper-small", "paper-fast"])
def test_the_paper_keeps_its_published_steps(name):
    recipe = load_recipe(name)
    steps = recipe.steps
    assert steps == (21_000 if name == "paper-fast" else 30_000)
    assert list(recipe.growth.rounds.steps(steps)) == list(range(625, 17_876, 125))
    assert list(recipe.growth.opacity_resets.steps(steps)) == list(range(2500, 17_501, 2500))
    assert list(recipe.pruning.rounds.steps(steps)) == [s for s in range(5100, 25_501, 5100) if s < steps]
    assert list(recipe.harmonic_bands.steps(steps)[:3]) == [1000, 2000, 3000]
    scales = [resolution_at(recipe.ramp, step / steps) for step in (0, 7000, 10_500, 21_000)]
    assert scales == pytest.approx([0.3, 0.475, 0.65, 1], abs=1 / 128)
    assert recipe.rates.position_decay ** (15_000 / steps) == pytest.approx(0.1, rel=1e-4)


def test_3dgs_keeps_its_published_steps_and_has_none_of_the_three_ingredients():
    recipe = load_recipe("3dgs")
    assert list(recipe.growth.rounds.steps(30_000)) == list(range(600, 15_000, 100))
    assert list(recipe.growth.opacity_resets.steps(30_000)) == [3000, 6000, 9000, 12_000]
    assert (type(recipe.latents).__name__, recipe.pruning) == ("FloatLatents", None)
    assert resolution_at(recipe.ramp, 0) == 1


def test_a_short_run_keeps_its_floors():
    assert list(load_recipe("paper").growth.rounds.steps(700)) == [100, 200, 300, 400]


def test_a_file_changes_its_base_however_windows_saves_it(tmp_path):
    text = 'base = "paper"\npruning = false\n[rates]\nopacity = 0.5\n[latents]\nkind = "floats"\n'
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    recipe = load_recipe(tmp_path / "mine.toml")
    assert recipe == load_recipe("paper", pruning=False, rates={"opacity": 0.5}, latents={"kind": "floats"})
    assert (recipe.rates.opacity, recipe.rates.rotation, recipe.pruning) == (0.5, 1e-3, None)


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"rates": {"opcity": 1}}, "opcity"), ({"steps": 0}, "steps"), ({"max_mb": float("nan")}, "max_mb")],
)
def test_a_wrong_setting_is_named(changes, named):
    with pytest.raises(EaglesError, match=named):
        load_recipe("quick", **changes)


def test_pruning_is_turned_off_in_our_presets_too():
    growth = load_recipe("quick", pruning=False).growth
    assert (growth.overgrowth, growth.turnover) == (1, 0)


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_without_latents_nothing_is_rounded_and_little_is_lost(small_scene, preset):
    def fitted(**changes):
        model = eagles.fit(small_scene, load_recipe(preset, steps=200, **changes), device="cpu").model
        return model.decoder.rounded.any(), eagles.score_views(model.decode(), small_scene.training_views)[
            "psnr"
        ]

    (usual_rounds, usual), (rounds, psnr) = fitted(), fitted(latents=False)
    assert usual_rounds and not rounds
    assert psnr > usual - 0.5


def test_none_turns_an_ingredient_off_too():
    assert load_recipe("paper", pruning=None, ramp=None) == load_recipe("paper", pruning=False, ramp=False)


def test_a_rate_in_pixels_is_not_taken_for_one_in_extents():
    with pytest.raises(EaglesError, match="in scene extents"):
        load_recipe("quick", latents={"kind": "floats"})
