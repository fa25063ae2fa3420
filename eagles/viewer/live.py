"""Watching a scene in the browser while it trains."""

import io
import math
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import viser
import websockets.asyncio.server
from scipy.spatial.transform import Rotation

from eagles.errors import EaglesError
from eagles.evaluation.pictures import to_pixels
from eagles.model.camera import Camera
from eagles.model.gaussians import Gaussians
from eagles.model.latents import LatentGaussians
from eagles.model.scene import Scene, View
from eagles.raster import backend_for, near_plane_for
from eagles.raster.contract import Look, Viewpoint
from eagles.viewer.framing import subject_distances, up_direction
from eagles.viewer.server import listening

TIME_SHARE = 0.2  # the most that drawing takes, however many watch
STILL_SECONDS = 1.0  # between pictures for a camera at rest
MOVING_SIDE, STILL_SIDE = 512, 1280  # pixels, at most
MAX_MARKED = 500  # cameras of each kind
MARK_SIZE = 0.03  # of the distance to the subject
TRAINING_COLOUR, HELD_OUT_COLOUR = (255, 255, 255), (255, 140, 0)


class PrivateServer(viser.ViserServer):
    """Answers only at `url`, which holds a secret.

    viser lets any web site open its websocket. Checking the origin would not be enough, as its page
    runs scripts from whichever server a link names. It has no hook for requests, so `serve` is wrapped.
    """

    def __init__(self, host: str, port: int) -> None:
        with listening(host, port):
            listener = socket.create_server((host, port))
        secret, serve = secrets.token_urlsafe(16), websockets.asyncio.server.serve
        self.url = f"http://{host}:{listener.getsockname()[1]}/{secret}"

        def guarded(handler: Any, *_address: Any, process_request: Any, **options: Any) -> Any:
            def check(connection: Any, request: Any) -> Any:
                if secrets.compare_digest(request.path.split("?")[0].strip("/").encode(), secret.encode()):
                    return process_request(connection, replace(request, path="/"))
                return connection.respond(HTTPStatus.FORBIDDEN, "Open the whole address that eagles printed.")

            return serve(handler, sock=listener, process_request=check, **options)

        with patch("websockets.asyncio.server.serve", guarded), redirect_stdout(io.StringIO()):
            super().__init__("127.0.0.1", 0, label="eagles", verbose=False)

    def request_share_url(self, verbose: bool = True) -> None:
        """A page can ask viser for a tunnel to a public address. None is opened."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()


@dataclass(frozen=True)
class _Sent:
    at: float = -math.inf  # seconds
    camera_stamp: float | None = None
    is_sharp: bool = False


class LiveView:
    """The browser sends its camera, and `show` answers with pictures.

    Its world has the first camera at the origin and the subject one unit away, whatever the scene's units.
    """

    def __init__(self, scene: Scene, gaussians: Gaussians, host: str, port: int) -> None:
        cameras = [view.camera for view in scene.training_views]
        first = (scene.held_out_views or scene.training_views)[0].camera
        self._origin, self._unit = first.position.numpy(), float(subject_distances(gaussians, [first])[0])
        self._backend = backend_for(gaussians.attributes.device)
        self._sent: dict[int, _Sent] = {}
        self._rest_until = 0.0
        self.seconds = 0.0  # spent in `show`

        self._server = server = PrivateServer(host, port)
        self.url = server.url
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.scene.set_up_direction(up_direction(cameras))
        server.initial_camera.position = (0.0, 0.0, 0.0)
        server.initial_camera.look_at = first.camera_from_world[2, :3].numpy()
        server.initial_camera.fov = 2 * math.atan(first.height / 2 / first.focal[1])
        self._bar, self._status = server.gui.add_progress_bar(0.0), server.gui.add_markdown("Starting")
        marks = server.scene.add_frame("/cameras", show_axes=False)
        self._mark("/cameras/training", scene.training_views, TRAINING_COLOUR)
        self._mark("/cameras/held out", scene.held_out_views, HELD_OUT_COLOUR)
        box = server.gui.add_checkbox("Cameras", True, hint="Held-out ones are orange")
        box.on_update(lambda _: setattr(marks, "visible", box.value))

    def show(self, model: Callable[[], LatentGaussians], done: float, status: str) -> None:
        """Call it between steps. It draws at most one picture, for whoever has waited longest."""
        began = time.monotonic()
        if began < self._rest_until or not (clients := self._server.get_clients()):
            return
        self._sent = {key: self._sent.get(key, _Sent()) for key in clients}
        for key, sent in sorted(self._sent.items(), key=lambda pair: pair[1].at):
            stamp = clients[key].camera.update_timestamp
            is_still = stamp == sent.camera_stamp
            if not (is_still and sent.is_sharp and began < sent.at + STILL_SECONDS):
                self._sent[key] = _Sent(began, stamp, is_still)
                self._bar.value = min(100 * done, 100)  # type: ignore[misc]
                self._status.content = status
                self._send(model, clients[key], STILL_SIDE if is_still else MOVING_SIDE)
                spent = time.monotonic() - began
                self._rest_until, self.seconds = began + spent / TIME_SHARE, self.seconds + spent
                return

    def close(self) -> None:
        self._server.stop()

    @torch.no_grad()
    def _send(self, model: Callable[[], LatentGaussians], client: viser.ClientHandle, side: int) -> None:
        # A view that cannot be drawn, such as that of a window with no size, must not end the training.
        with suppress(EaglesError, ArithmeticError, ValueError, MemoryError, torch.OutOfMemoryError):
            look = Look(near_plane=near_plane_for(self._unit))
            image = self._backend.draw(model(), Viewpoint.of(self._camera(client.camera, side), look)).image
            client.scene.set_background_image(to_pixels(image), "jpeg", jpeg_quality=85)

    def _camera(self, seen: viser.CameraHandle, side: int) -> Camera:
        rotation = Rotation.from_quat(seen.wxyz, scalar_first=True).inv()
        pose = np.eye(4, dtype=np.float32)
        pose[:3, :3] = rotation.as_matrix()
        pose[:3, 3] = -rotation.apply(self._origin + self._unit * seen.position)
        width, height = seen.image_width, seen.image_height
        focal, shrink = height / 2 / math.tan(seen.fov / 2), min(1, side / max(width, height))
        camera = Camera(torch.from_numpy(pose), (focal, focal), (width / 2, height / 2), width, height)
        return camera.resized(max(1, round(width * shrink)), max(1, round(height * shrink)))

    def _mark(self, name: str, views: list[View], colour: tuple[int, int, int]) -> None:
        """A pyramid for each camera, with no photo and no name."""
        lines = []
        for camera in (view.camera for view in views[:: len(views) // MAX_MARKED + 1]):
            pixels = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (camera.width, camera.height)
            rays = np.column_stack([(pixels - camera.principal_point) / camera.focal, np.ones(4)])
            eye = (camera.position.numpy() - self._origin) / self._unit
            corners = eye + MARK_SIZE * rays @ camera.camera_from_world[:3, :3].numpy()
            lines += [*((eye, corner) for corner in corners), *zip(corners, np.roll(corners, 1, axis=0))]
        if lines:
            self._server.scene.add_line_segments(
                name, np.array(lines), colour, thickness=1.0, thickness_units="screen"
            )
