"""Whatever the user brings, as a `Scene`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eagles.capture.loading import load_scene
    from eagles.capture.saving import save_scene

__all__ = ["load_scene", "save_scene"]
_HOMES = {"load_scene": "loading", "save_scene": "saving"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that reading one photo does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
