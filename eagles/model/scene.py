"""A captured place: posed photos and sparse points."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from eagles.model.camera import Camera
from eagles.model.gaussians import Metadata

SHOWN_VIEWS = 16  # cameras that a file keeps when no photo is held out


@dataclass(frozen=True, eq=False)
class Photo:
    """Undistorted, at its camera's size, on the CPU."""

    pixels: Tensor  # [H, W, 3] uint8 RGB, contiguous, not premultiplied
    alpha: Tensor | None = None  # [H, W] uint8; 0 is empty space
    mask: Tensor | None = None  # [H, W] bool; False pixels are to be ignored

    def over(self, background: Tensor | float = 0.0) -> Tensor:  # [H, W, 3] float32 in [0, 1]
        """The photo in front of a colour. Scores are taken over black."""
        colours = self.pixels / 255
        if self.alpha is None:
            return colours
        coverage = self.alpha[..., None] / 255
        return colours * coverage + (1 - coverage) * background


@dataclass(frozen=True, eq=False)
class View:
    name: str  # the photo's path under the images folder, with forward slashes
    camera: Camera
    load_photo: Callable[[], Photo]  # cheap after the first call
    uncut: "View | None" = None  # what it was made from, if its photo shows only the subject


@dataclass(frozen=True, eq=False)
class Scene:
    training_views: list[View]  # by name
    held_out_views: list[View]  # by name; they never reach training
    points: Tensor  # [P, 3] float32 world frame, at least four
    point_colours: Tensor  # [P, 3] float32 RGB in [0, 1]
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)  # add to positions to reach the input's frame
    max_width: int | None = None  # that wider photos were scaled down to
    is_posed_here: bool = False  # whether our own bundle adjustment found the poses, from these very photos

    def metadata(self) -> Metadata:
        """What a file of this scene keeps of it: the held-out cameras, or else a spread of the others."""
        views = self.held_out_views or self.training_views[:: len(self.training_views) // SHOWN_VIEWS + 1]
        cameras = {view.name: view.camera for view in views}
        return Metadata(cameras, self.origin, not self.held_out_views, self.max_width)
