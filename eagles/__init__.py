"""Photos of a place to a small 3D Gaussian splat scene. docs/python.md describes these names."""

from eagles.cli.interrupts import end_quietly_on_ctrl_c, is_run_as_a_command

if is_run_as_a_command():
    end_quietly_on_ctrl_c()

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eagles.cli.environment import tuned_environment

if TYPE_CHECKING:
    from eagles.api import (
        LossTerm,
        Sample,
        State,
        Strategy,
        fit,
        fit_run,
        load,
        load_recipe,
        load_scene,
        rasterize,
        save,
        save_scene,
        score_each_view,
        score_views,
        subject_of,
        use_backend,
    )

__all__ = [
    "LossTerm",
    "Sample",
    "State",
    "Strategy",
    "fit",
    "fit_run",
    "load",
    "load_recipe",
    "load_scene",
    "rasterize",
    "save",
    "save_scene",
    "score_each_view",
    "score_views",
    "subject_of",
    "use_backend",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command's --help does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'eagles' has no attribute {name!r}")
    with tuned_environment():
        api = import_module("eagles.api")
        import_module("torch").empty(1)  # which makes its allocator read its setting
        import_module("numba").get_num_threads()  # which loads its thread pool
    globals().update({each: getattr(api, each) for each in __all__})
    return getattr(api, name)
