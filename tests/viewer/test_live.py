"""`train --view`, with a websocket client in the browser's place."""

import io
import math
import socket
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import numpy as np
import pytest
import torch
import viser
import zstandard
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from eagles import train
from eagles.evaluation.scores import draw
from eagles.maths.metrics import psnr
from eagles.model.latents import Decoder, LatentGaussians
from eagles.model.scene import Scene, View
from eagles.viewer import live
from tests.formats.samples import camera_at, random_gaussians

GAUSSIANS, CAMERA = random_gaussians(degree=0), camera_at((1, -1, -4), size=(96, 64))


def model():
    return LatentGaussians(GAUSSIANS.attributes, Decoder.identity(GAUSSIANS.attributes.shape[1]))


@pytest.fixture
def view():
    views = [View("a", CAMERA, None), View("b", camera_at((4, -1, 0)), None)]
    with closing(live.LiveView(Scene(views, [], None, None), GAUSSIANS, "127.0.0.1", 0)) as shown:
        yield shown


def open_socket(url, **options):
    protocols = [f"viser-v{viser.__version__}"]
    return connect(url.replace("http", "ws", 1), subprotocols=protocols, proxy=None, **options)


@contextmanager
def watching(view, **changes):
    """From where the page starts, which is the first camera."""
    turn = Rotation.from_matrix(CAMERA.camera_from_world[:3, :3].T)
    camera = {
        "type": "ViewerCameraMessage", "wxyz": turn.as_quat(scalar_first=True).tolist(),
        "fov": 2 * math.atan(32 / 96), "near": 0.01, "far": 100, "image_height": 64, "image_width": 96,
        "position": [0, 0, 0], "look_at": [0, 0, 1], "up_direction": [0, -1, 0],
    }  # fmt: skip
    known = set(view._server.get_clients())
    with open_socket(view.url, max_queue=None) as client:
        client.send(msgspec.msgpack.encode(camera | changes))
        for _ in range(3000):
            if set(view._server.get_clients()) - known:
                break
            time.sleep(0.01)
        yield client


def next_picture(client):
    while True:
        packet = client.recv(timeout=30)
        packed = packet[16 : 16 + int.from_bytes(packet[8:16], "little")]
        for message in msgspec.msgpack.decode(zstandard.decompress(packed))["messages"]:
            if message["type"] == "BackgroundImageMessage" and message["rgb_data"]:
                return torch.tensor(np.asarray(Image.open(io.BytesIO(message["rgb_data"])))) / 255


def test_a_watcher_sees_what_the_first_camera_sees(view):
    with watching(view) as client:
        view.show(model, 0.5, "half-way")
        assert psnr(next_picture(client), draw(GAUSSIANS, CAMERA)) > 24  # as a JPEG of noise can


def test_nothing_is_drawn_for_nobody(view):
    view.show(lambda: pytest.fail("asked for the model"), 0.5, "")
    assert view.seconds == 0


def test_drawing_keeps_to_its_share_of_the_time(view, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(live, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def slow_model():
        clock.now += 2
        return model()

    with watching(view), watching(view):
        for _ in range(800):
            view.show(slow_model, 0.5, "")
            clock.now += 0.1
    assert view.seconds / clock.now == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("odd", [{"image_width": 0, "image_height": 0}, {"wxyz": [0, 0, 0, 0]}])
def test_a_view_that_cannot_be_drawn_is_skipped(view, odd):
    with watching(view, **odd):
        view.show(model, 0.5, "")
    assert view.seconds > 0


def test_only_the_printed_address_answers(view):
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    root = f"http://127.0.0.1:{urlsplit(view.url).port}"
    assert b"<html" in fetch(view.url).read()
    for url in (f"{root}/", f"{root}/index.html", view.url[:-1], f"{view.url}/index.html"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(url)
        with pytest.raises(InvalidStatus, match="403"):
            open_socket(url, origin="https://example.org")


def test_no_tunnel_is_opened(view, monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("a tunnel was opened"))
    assert view._server.request_share_url() is None


def test_watching_leaves_the_trained_bytes_alone(trained, tmp_path, monkeypatch, capsys):
    pictures, start = [], live.LiveView.__init__

    def watch(view, ready):
        with watching(view) as client:
            ready.set()
            pictures.append(next_picture(client))

    def watched(view, *arguments):
        start(view, *arguments)
        threads.append(threading.Thread(target=watch, args=[view, ready := threading.Event()]))
        threads[0].start()
        ready.wait(30)
        close = view.close
        view.close = lambda: (threads[0].join(), close())

    threads = []
    monkeypatch.setattr(live.LiveView, "__init__", watched)
    settings = ["--preset", "quick", "--steps", "60", "--holdout", "4", "--device", "cpu", "--view"]
    train.main(["--data", str(trained / "scene"), "--out", str(tmp_path), *settings])
    assert pictures
    assert "Watch at http://127.0.0.1:" in capsys.readouterr().err
    for name in ("scene.eagles", "config.toml"):
        assert (tmp_path / name).read_bytes() == (trained / "run" / name).read_bytes()


def test_a_taken_port_is_named_and_leaves_no_run(trained, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="another --port"):
        port = str(taken.getsockname()[1])
        train.main(["--data", str(trained / "scene"), "--out", str(tmp_path / "a"), "--view", "--port", port])
    assert not (tmp_path / "a/config.toml").exists()
