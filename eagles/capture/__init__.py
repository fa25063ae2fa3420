"""Whatever the user brings, as a `Scene`."""

from eagles.capture.loading import load_scene
from eagles.capture.saving import save_scene

__all__ = ["load_scene", "save_scene"]
