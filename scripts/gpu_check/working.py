"""The parts that show whether things work. They run side by side."""

import re
import time
from contextlib import nullcontext
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import safetensors.torch
import torch

import eagles
from eagles.errors import StoppedError
from eagles.raster import backend_for
from eagles.raster.cpu import CpuBackend
from eagles.runs.folder import RunFolder
from eagles.runs.planning import Options, plan
from eagles.runs.training import Trainer
from eagles.training import memory
from eagles.training.loop import train
from eagles.training.start import initial_state
from scripts.gpu_check.comparing import FIXTURE_CAMERA, errors, fixture_inputs, outputs
from scripts.gpu_check.task import Rows, Task, expect

ROOT = Path(__file__).parents[2]
# On a real scene, rounding flips a few pixels at the thresholds, and the order of a few close Gaussians.
MOST_ERROR = 0.02
MOST_GAP = 0.7  # dB, between short runs that should be alike


class _Countdown(list):
    """A request to stop that comes after so many steps."""

    def __init__(self, steps: int) -> None:
        self._left = float(steps)

    def __bool__(self) -> bool:
        self._left -= 0.5  # a trainer asks twice in a step
        return self._left < 0


def commands(task: Task) -> Rows:
    def command(name: str, *arguments: object) -> None:
        import_module(f"eagles.{name}").main([*map(str, arguments), "--backend", task.backend])

    def trained(name: str, *arguments: object) -> dict[str, Any]:
        command("train", "--data", task.data, "--out", task.folder / name, "--steps", task.steps, *arguments)
        metrics = RunFolder(task.folder / name).read_metrics()
        expect(metrics["backend"] == task.backend, f"{name} ran on {metrics['backend']}")
        return {key: metrics[key] for key in ("psnr", "bytes", "late_steps")}

    run = task.folder / "quick"
    yield "train", (whole := trained("quick", "--preset", "quick"))

    command("eval", run, "--no-lpips")
    scored = RunFolder(run).read_metrics()["psnr"]
    yield "eval", {"psnr": scored}
    expect(abs(scored - whole["psnr"]) < 0.01, "eval disagrees with train")

    command("render", "--ckpt", run, "--depth", "--compare", "--prunable", 0.15)
    yield "render", {"pictures": (pictures := len(list(run.glob("renders/**/*.png"))))}
    expect(pictures, "render drew nothing")

    eagles.save(eagles.load(run), ply := task.folder / "scene.ply")
    for name, more in ("compress", ()), ("compress --data", ("--data", task.data)):
        small = task.folder / f"small-{len(more)}.eagles"
        command("compress", "--ckpt", ply, "--out", small, "--steps", task.steps, *more)
        psnr = eagles.score_views(eagles.load(small).gaussians.to(task.device), task.scene().held_out_views)
        yield name, {"psnr": psnr["psnr"], "bytes": small.stat().st_size}
        expect(psnr["psnr"] > whole["psnr"] - 2 * MOST_GAP, f"{name} spoilt the scene")

    yield "train --start-from", (further := trained("further", "--start-from", run))
    expect(further["psnr"] > whole["psnr"] - MOST_GAP, "training further spoilt the scene")

    stopped, config = plan(Options(task.data, task.folder / "stopped", "quick", task.steps))
    assert stopped is not None
    try:
        stop = nullcontext(_Countdown(task.steps // 2))
        Trainer(stopped, config, task.device, stop_requests=lambda: stop).train(resume=False)
    except StoppedError:
        yield "train --resume", (resumed := trained("stopped", "--preset", "quick", "--resume"))
        expect(abs(resumed["psnr"] - whole["psnr"]) < MOST_GAP, "a resumed run differs from a whole one")
    else:
        expect(False, "the run did not stop")

    for preset in "paper", "3dgs":
        yield f"train --preset {preset}", trained(preset, "--preset", preset)


def examples(task: Task) -> Rows:
    """Those of docs/extending.md."""
    docs: dict[str, Any] = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)), docs)
    scene = task.scene()

    def fitted(changes: dict[str, Any], **extensions: Any) -> tuple[Any, dict[str, float]]:
        recipe, began = (
            eagles.load_recipe("quick", steps=task.steps, skybox=False, **changes),
            time.monotonic(),
        )
        gaussians = eagles.fit(scene, recipe, **extensions).model.decode()
        _, second, longest = gaussians.log_scales.sort().values.unbind(1)
        return gaussians, {
            "seconds": time.monotonic() - began,
            "psnr": eagles.score_views(gaussians, scene.held_out_views)["psnr"],
            "needles": float(((longest - second).exp() > 4).float().mean()),
        }

    gaussians, plain = fitted({})
    yield "none", plain
    depths = {
        view.name: eagles.rasterize(gaussians, view.camera, with_depth=True).depth
        for view in scene.training_views
    }
    recorded = docs["NeedlePenalty"](0.1)
    recorded.is_recordable = True
    terms = {
        "needle penalty": docs["NeedlePenalty"](0.1),
        "needle penalty, recorded": recorded,
        "depth loss": docs["DepthLoss"](depths, 0.05),
        "brightness": docs["Brightness"](),
    }
    for name, term in terms.items():
        yield name, (found := fitted({}, losses=[term])[1])
        expect(found["psnr"] > plain["psnr"] - 3 * MOST_GAP, f"the {name} spoilt the scene")
        expect("needle" not in name or found["needles"] <= plain["needles"] / 2, f"the {name} did nothing")
    found = fitted({"growth": False}, strategies=[relocation := docs["Relocation"]()])[1]
    yield "relocation", found | {"moved": relocation.moved}


def agreement(task: Task) -> Rows:
    """With the CPU, as the norm of the difference over that of the CPU's result."""
    scene, backend = task.scene(), backend_for(task.device)
    if task.backend == "gsplat":
        inputs = fixture_inputs()
        found = outputs(backend, inputs["attributes"].to(task.device), FIXTURE_CAMERA, inputs["d_image"])
        notes = {"gpu": torch.cuda.get_device_name(), "gsplat": version("gsplat")}
        safetensors.torch.save_file(inputs | found, task.options.out / "gsplat-on-a-gpu.safetensors", notes)
    attributes = eagles.fit(scene, eagles.load_recipe("quick", steps=task.steps)).model.decode().attributes
    view = scene.training_views[0]
    d_image = (view.load_photo().over() - 0.5) / view.camera.width / view.camera.height
    expected = outputs(CpuBackend(), attributes.cpu(), view.camera, d_image)
    gaps = errors(outputs(backend, attributes, view.camera, d_image), expected)
    yield from gaps.items()
    expect(all(gap < MOST_ERROR for gap in gaps.values()), "it differs from the CPU")


def guards(task: Task) -> Rows:
    """Growth when memory is short, and steps that overflow a recording."""
    scene, recipe = task.scene(), eagles.load_recipe("quick", steps=task.steps, max_mb=4.0, skybox=False)

    def trained() -> dict[str, float]:
        state = initial_state(scene, recipe, 0, task.device)
        first, most = len(state), max(len(state) for _ in train(state, scene, recipe))
        psnr = eagles.score_views(state.gaussians(), scene.held_out_views)["psnr"]
        return {"grew by": most - first, "late steps": state.late_steps, "psnr": psnr}

    yield "as it is", (plain := trained())
    with patch.object(memory, "RESERVE", 2 * memory.spare_bytes(task.device) + 2**40):
        yield "with no memory to spare", (short := trained())
    expect(short["grew by"] <= 0 < plain["grew by"], "growth did not stop")
    if task.backend == "triton":
        with patch.multiple("eagles.raster.triton.capacity", LEAST_SPARE=0.7, NEW_SPARE=0.8):
            yield "with too little capacity", (late := trained())
        expect(late["late steps"], "no step was late")
        expect(abs(late["psnr"] - plain["psnr"]) < MOST_GAP, "late steps spoilt the scene")


def tests(task: Task) -> Rows:
    """Those that hold each back end to a float64 oracle."""
    import pytest

    # In this process, which may have been given gsplat's extension.
    arguments = "-q", "-k", "gpu or replayed", "-p", "no:cacheprovider"
    yield "passed", (passed := pytest.main([str(ROOT / "tests" / "raster"), *arguments]) == 0)
    expect(passed, "a test failed")
