"""The Gaussians, photos and files that stages work on, each made when first wanted."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from PIL import Image
from torch.nn.functional import interpolate, pad

from eagles import api, codec
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians, Splats, attribute_count
from eagles.model.latents import LatentGaussians
from eagles.model.scene import Photo, Scene, View
from eagles.runs.folder import RunFolder, run_of
from eagles.training.coding import coding_for
from eagles.training.loop import train
from eagles.training.recipe import FullLatents, Recipe
from eagles.training.start import initial_state
from eagles.training.state import State
from scripts.benchmark import synthetic

COUNTS, WIDTHS = (20_000, 200_000), (320, 1000)
VIEWS = 4  # trained on, and as many again held out
POINTS = 4096
GRAIN = 0.03  # of photos that are drawn, so that there is something left to fit


def long_recipe(**changes: object) -> Recipe:
    """`default` at full size, and so long that no timed step is one on which something else is due."""
    return api.load_recipe("default", steps=10_000_000, ramp=False, **changes)


def rounding_step(recipe: Recipe) -> int:
    assert isinstance(recipe.latents, FullLatents)
    return int(recipe.latents.rounded_after * recipe.steps)


class Workloads:
    """One source of Gaussians and views, at each size."""

    def __init__(
        self,
        data: Path | None,
        ckpt: Path | None,
        counts: Sequence[int],
        widths: Sequence[int],
        device: torch.device,
        scratch: Path,
    ) -> None:
        self.data, self.ckpt, self.device, self.scratch = data, ckpt, device, scratch
        self.given: Gaussians | None = None
        scene, cameras = None, synthetic.ring_of_cameras(2 * VIEWS)
        if ckpt:
            from eagles.runs.loading import cameras_of, load_with_cameras

            splats, scene = load_with_cameras(ckpt, data)
            attributes = splats.gaussians.attributes
            self.given = replace(
                splats.gaussians, attributes=pad(attributes, (0, attribute_count(3) - attributes.shape[1]))
            )
            cameras = list(cameras_of(splats).values())
        elif data:
            scene = api.load_scene(data)
            self.given = initial_state(scene, long_recipe(), 0, device).gaussians().to("cpu")
        shots: list[View] | list[Camera] = scene.training_views + scene.held_out_views if scene else cameras
        self.shots = [shots[index * len(shots) // (2 * VIEWS)] for index in range(2 * VIEWS)]
        first = scene.training_views[0].camera if scene else cameras[0]
        self.counts = sorted(set(counts or ([len(self.given)] if self.given else COUNTS)))
        self.widths = sorted(set(widths or ([first.width] if self.given else WIDTHS)))

    def at(self, count: int, width: int) -> "Workload":
        return Workload(self, count, width)


@dataclass(frozen=True)
class Workload:
    source: Workloads
    count: int
    width: int

    @property
    def device(self) -> torch.device:
        return self.source.device

    @cached_property
    def folder(self) -> Path:
        folder = self.source.scratch / "inputs"
        shutil.rmtree(folder, ignore_errors=True)  # the last workload's
        folder.mkdir()
        return folder

    @cached_property
    def gaussians(self) -> Gaussians:
        given = self.source.given
        made = synthetic.resampled(given, self.count) if given else synthetic.scenery(self.count)
        return made.to(self.device)

    @cached_property
    def scene(self) -> Scene:
        views = [self._view(f"{index}.png", shot) for index, shot in enumerate(self.source.shots)]
        points = self.gaussians.positions[:: self.count // POINTS + 1].cpu()
        return Scene(views[1::2], views[::2], points, torch.full_like(points, 0.5))

    @property
    def pixels(self) -> int:
        camera = self._camera(self.source.shots[0])
        return camera.width * camera.height

    def _camera(self, shot: View | Camera) -> Camera:
        camera = shot.camera if isinstance(shot, View) else shot
        return camera.resized(self.width, max(1, round(self.width * camera.height / camera.width)))

    def _view(self, name: str, shot: View | Camera) -> View:
        camera = self._camera(shot)
        if isinstance(shot, View):
            return View(name, camera, cache(partial(_resized_photo, shot, camera)))
        return View(name, camera, cache(partial(_drawn_photo, self.gaussians, camera)))

    @cached_property
    def _start(self) -> State:
        return initial_state(self.scene, long_recipe(max_gaussians=POINTS), 0, self.device)

    def state(self, recipe: Recipe, step: int) -> State:
        """The Gaussians as training holds them before rounding, as if it had taken `step` steps."""
        state = coding_for(recipe).start(self.gaussians, self._start.measures, 0)
        state.edit_rows(torch.ones(len(state), dtype=torch.bool, device=self.device))
        state.step = state.adam_start = step
        return state

    def rounded_state(self, recipe: Recipe) -> State:
        state = self.state(recipe, rounding_step(recipe) - 1)
        next(_ for _ in train(state, self.scene, recipe) if state.rounded.any())
        return state

    @cached_property
    def model(self) -> LatentGaussians:
        """The given file's own latents, if it has them and its count is the one asked for."""
        ckpt, given = self.source.ckpt, self.source.given
        file = RunFolder(ckpt).scene_file if ckpt and ckpt.is_dir() and run_of(ckpt) else ckpt
        if file and given and file.suffix.lower() == ".eagles" and len(given) == self.count:
            return codec.decode(file.read_bytes())[0][0].to(self.device)
        with torch.no_grad():
            return self.rounded_state(long_recipe()).model()

    @cached_property
    def scene_file(self) -> Path:
        path = self.folder / "scene.eagles"
        path.write_bytes(codec.encode(self.model, self.scene.metadata()))
        return path

    @cached_property
    def ply_file(self) -> Path:
        api.save(Splats(self.gaussians), path := self.folder / "scene.ply")
        return path

    @cached_property
    def scene_folder(self) -> Path:
        api.save_scene(self.scene, path := self.folder / "scene")
        return path

    @property
    def picture_file(self) -> Path:
        return self.scene_folder / "images" / self.scene.training_views[0].name

    def folder_of_jpegs(self, photos: int) -> Path:
        """A scene that has one photo many times over."""
        folder = self.folder / f"{photos}-photos"
        (folder / "images").mkdir(parents=True, exist_ok=True)
        saved = json.loads((self.scene_folder / "transforms.json").read_bytes())
        Image.open(self.picture_file).save(jpeg := self.folder / "photo.jpg", quality=95)
        frames = []
        for index in range(photos):
            shutil.copy(jpeg, folder / (name := f"images/{index}.jpg"))
            frames.append(saved["frames"][index % VIEWS] | {"file_path": name})
        points = shutil.copy(self.scene_folder / saved["ply_file_path"], folder)
        (folder / "transforms.json").write_text(
            json.dumps({"frames": frames, "ply_file_path": Path(points).name})
        )
        return folder


@torch.no_grad()
def _drawn_photo(gaussians: Gaussians, camera: Camera) -> Photo:
    image = api.rasterize(gaussians, camera).image.cpu()
    grain = GRAIN * torch.randn(camera.height, camera.width, 1, generator=torch.Generator().manual_seed(0))
    return Photo(((image + grain).clamp(0, 1) * 255).round().byte().contiguous())


def _resized_photo(view: View, camera: Camera) -> Photo:
    planes = view.load_photo().pixels[None].permute(0, 3, 1, 2)
    resized = interpolate(planes, (camera.height, camera.width), mode="bilinear", antialias=True)
    return Photo(resized[0].permute(1, 2, 0).contiguous())
