"""Loss terms and strategies, with the examples exactly as docs/extending.md has them."""

import json
import re
import signal
from dataclasses import replace
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import eagles
from eagles import eval as evaluate
from eagles.demo.photographs import orbit
from eagles.demo.studio import build_studio
from eagles.demo.tracer import nearest_hits
from eagles.errors import EaglesError
from eagles.model.scene import Photo
from eagles.runs import training
from eagles.train import main
from eagles.training.loop import train
from eagles.training.start import initial_state
from tests.training.test_command import at_step, failure

CPU = torch.device("cpu")
PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), vars(docs := SimpleNamespace()))


def quick(steps=300, **changes):
    return eagles.load_recipe("quick", steps=steps, **changes)


def fitted(scene, recipe, **extensions):
    return eagles.fit(scene, recipe, device="cpu", **extensions).model.decode()


@pytest.fixture(scope="module")
def depths():
    """The true ones, from the demo's ray tracer."""
    surfaces, maps = build_studio(detail=8), {}
    pixels = np.mgrid[:64, :96][::-1].reshape(2, -1) + 0.5
    for index in range(24):
        camera = orbit(index / 24, (96, 64))
        rays = camera.directions(pixels)
        z = nearest_hits(surfaces, camera.position, rays)[1] * (camera.camera_from_studio[2] @ rays)
        maps[f"{index:03}.png"] = torch.tensor(z).float().view(64, 96)
    return maps


def test_the_depth_loss_lowers_the_error_in_held_out_depth(small_scene, depths):
    def error(gaussians):
        errors = []
        for view in small_scene.held_out_views:
            found, known = eagles.rasterize(gaussians, view.camera, with_depth=True).depth, depths[view.name]
            errors.append((found / known - 1)[known > 0].abs().mean())
        return sum(errors)

    guided = fitted(small_scene, quick(skybox=False), losses=[docs.DepthLoss(depths)])
    assert error(guided) < 0.7 * error(fitted(small_scene, quick(skybox=False)))


@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_the_needle_penalty_makes_needles_rarer(small_scene, preset):
    def needles(**extensions):
        scales = (
            fitted(small_scene, eagles.load_recipe(preset, steps=400), **extensions).log_scales.sort().values
        )
        return float(((scales[:, 2] - scales[:, 1]).exp() > 2.5).float().mean())

    assert needles(losses=[docs.NeedlePenalty(ratio=1.5)]) < 0.2 * needles()


def test_relocation_keeps_the_count_and_leaves_few_faint_gaussians(small_scene):
    def trained(*strategies):
        recipe = quick(400, growth=False, skybox=False)
        state = initial_state(small_scene, recipe, 0, CPU)
        counts = {len(state)}
        for step in train(state, small_scene, recipe, strategies=strategies):
            counts.add(len(state))
            if step == 300:  # the last relocation
                break
        return counts, int((state.shapes().opacity_logits.sigmoid() < 0.05).sum())

    (counts, faint), (_, otherwise) = trained(relocation := docs.Relocation()), trained()
    assert len(counts) == 1
    assert relocation.moved > 0
    assert faint < otherwise


def test_parameters_for_each_photo_are_learned(small_scene):
    views = list(small_scene.training_views)
    dark = Photo((views[4].load_photo().pixels * 0.6).byte())
    views[4] = replace(views[4], load_photo=lambda: dark)
    recipe = quick(600, corrections=False)
    fitted(replace(small_scene, training_views=views), recipe, losses=[term := docs.Brightness()])
    gains = (term.log_gains - term.log_gains.median()).exp().tolist()
    assert gains.pop(4) < 0.8
    assert gains == pytest.approx([1] * len(gains), abs=0.12)


class Everything(eagles.LossTerm):
    """Touches all that is differentiable."""

    needs_depth = True

    def __call__(self, sample):
        return self.of(sample, sample.gaussians) + sample.shapes.log_scales.square().mean()

    @staticmethod
    def of(render, gaussians):
        on_render = (
            render.image.square().mean() + render.alpha.sin().mean() + (render.alpha * render.depth).mean()
        )
        return on_render + gaussians.harmonics.cos().mean() + gaussians.positions.square().mean()


def test_a_terms_gradient_is_that_of_plain_autograd(small_scene):
    def first_moments(*losses):
        state = initial_state(scene, recipe, 0, CPU)
        next(train(state, scene, recipe, losses=losses))
        return state.first_moments

    scene = replace(small_scene, training_views=small_scene.training_views[:1])
    recipe = eagles.load_recipe("3dgs", near_plane=0.01)
    gaussians = initial_state(scene, recipe, 0, CPU).gaussians()
    gaussians.attributes.requires_grad_()
    look = eagles.raster.contract.Look(degree=0)
    frame = eagles.rasterize(gaussians, scene.training_views[0].camera, look, with_depth=True)
    (Everything.of(frame, gaussians) + gaussians.log_scales.square().mean()).backward()
    found = (first_moments(Everything()) - first_moments()) / 0.1
    torch.testing.assert_close(found, gaussians.attributes.grad, rtol=1e-2, atol=2e-6)


class Ageing(eagles.Strategy):
    """Has every kind of state, and its result depends on all of it."""

    per_gaussian = ("ages",)

    def __init__(self, fade=0.01):
        self.fade = fade

    def setup(self, state, scene, recipe):
        self.means = []
        self.ages, self.counts, self.latest = torch.zeros(len(state), dtype=torch.int32), [], {}

    def after_step(self, state):
        self.ages += 1
        self.drawn, self.means = (
            state.random().integers(9),
            [*self.means[-11:], {"mean": state.importance.mean()}],
        )
        self.ages[state.step] = 0
        self.fade *= 0.99
        self.counts.append((state.step, len(state)))
        self.latest[f"a/b: {state.step % 7}"] = state.importance.mean()
        amount = (
            self.fade
            + 1e-8 * sum(dict(self.counts).values())
            + 1e-3 * sum(sorted(self.latest.values())).tanh()
        )
        young = self.ages < 20
        state.update(
            young,
            opacity_logits=state.shapes().opacity_logits[young]
            - amount
            - 1e-3 * self.means[0]["mean"].tanh(),
        )


class Mask(eagles.LossTerm):
    per_gaussian = ("logits",)

    def setup(self, state, scene, recipe):
        self.logits = torch.zeros(len(state), requires_grad=True)

    def __call__(self, sample):
        return (self.logits.sigmoid() * sample.shapes.opacity_logits.sigmoid()).mean()


def test_a_parameter_for_each_gaussian_goes_on_learning_through_densification(small_scene):
    gaussians = fitted(small_scene, quick(100, skybox=False), losses=[mask := Mask()])
    assert len(mask.logits) == len(gaussians) > len(small_scene.points)
    assert float(mask.logits.detach().median()) == pytest.approx(-100 * mask.learning_rate, rel=0.3)


def test_state_that_cannot_be_stored_is_pointed_out(caplog):
    (strategy := Ageing()).table = np.zeros(3)
    assert strategy.state_dict() == {}
    assert "ndarray in Ageing.table" in caplog.text


class Vignette(eagles.LossTerm):
    def setup(self, state, scene, recipe):
        self.layer = torch.nn.Linear(3, 3)

    def adjust_image(self, sample):
        return sample.image + 0.1 * self.layer(sample.image)


@pytest.mark.parametrize("kind", ["depth", "needles", "relocation", "stateful"])
def test_a_stopped_run_resumes_to_the_same_bytes(small_scene, depths, tmp_path, monkeypatch, kind):
    def run(name):
        extensions = {
            "depth": {"losses": [docs.DepthLoss(depths)]},
            "needles": {"losses": [docs.NeedlePenalty(ratio=1.1)]},
            "relocation": {"strategies": [docs.Relocation(10, 0.09)]},
            "stateful": {"losses": [docs.Brightness(), Vignette(), Mask()], "strategies": [Ageing()]},
        }.get(kind if name != "plain" else None, {})
        eagles.fit_run(small_scene, tmp_path / name, quick(80), device="cpu", **extensions)
        return (tmp_path / name / "scene.eagles").read_bytes()

    whole = run("whole")
    with monkeypatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        at_step(patch, 45, lambda: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            run("stopped")
    assert "fit_run" in failure(main, ["--resume", "--out", str(tmp_path / "stopped")])
    at_step(monkeypatch, 44, pytest.fail)
    assert run("stopped") == whole
    monkeypatch.undo()
    assert run("plain") != whole


def test_a_run_keeps_to_its_extensions(small_data, tmp_path):
    eagles.fit_run(small_data, tmp_path, quick(3), losses=[docs.NeedlePenalty(0.1)])
    for others in [docs.NeedlePenalty(0.2)], [docs.NeedlePenalty(0.1, (3, 4))], []:
        with pytest.raises(EaglesError, match=r"started with extensions .*weight=0\.1"):
            eagles.fit_run(small_data, tmp_path, quick(3), losses=others)
    assert "NeedlePenalty" in failure(
        main, ["--config", str(tmp_path / "config.toml"), "--out", str(tmp_path / "b")]
    )


def test_the_loop_can_be_left_entered_again_and_saved(small_scene, tmp_path):
    recipe, strategy = quick(60), Ageing()
    state = initial_state(small_scene, recipe, 0, CPU)
    for stop in 25, None:
        for step in train(state, small_scene, recipe, strategies=[strategy]):
            if step == stop:
                break
    eagles.save(state, tmp_path / "loop.eagles")
    eagles.save(eagles.fit(small_scene, recipe, device="cpu", strategies=[Ageing()]), tmp_path / "fit.eagles")
    assert (tmp_path / "loop.eagles").read_bytes() == (tmp_path / "fit.eagles").read_bytes()


def term(call, **attributes):
    return type("Term", (eagles.LossTerm,), {"__call__": lambda _, sample: call(sample), **attributes})()


@pytest.mark.parametrize(
    ("losses", "advice"),
    [
        ([docs.NeedlePenalty], "an instance"),
        ([docs.Relocation()], "no LossTerm"),
        ([term(lambda sample: sample.alpha)], "scalar"),
        ([term(lambda sample: sample.depth.mean())], "needs_depth"),
        ([term(lambda sample: sample.step, is_recordable=True)], "is_recordable"),
    ],
)
def test_mistakes_are_named(small_scene, losses, advice):
    with pytest.raises(EaglesError, match=advice):
        fitted(small_scene, quick(2), losses=losses)


def test_a_scene_from_python_is_scored_by_eval_and_needs_no_main_thread(small_scene, tmp_path, capsys):
    def inverted(view):
        photo = Photo(255 - view.load_photo().pixels, mask=torch.arange(96).expand(64, 96) > 9)
        return replace(view, load_photo=lambda: photo)

    views = {
        name: [*map(inverted, getattr(small_scene, name))] for name in ("training_views", "held_out_views")
    }
    scene, metrics = replace(small_scene, **views), {}
    thread = Thread(target=lambda: metrics.update(eagles.fit_run(scene, tmp_path / "run", quick(30))))
    thread.start()
    thread.join()
    assert metrics["views"] == eagles.score_each_view(
        eagles.load(tmp_path / "run").gaussians, scene.held_out_views
    )
    evaluate.main(
        [str(tmp_path), "--no-lpips", "--again", "--format", "json", "--report", str(tmp_path / "a.html")]
    )
    assert json.loads(capsys.readouterr().out)["runs"][0]["views"] == metrics["views"]
    with pytest.raises(EaglesError, match="other photos"):
        eagles.fit_run(small_scene, tmp_path / "run", quick(30))
