"""Small pages, and reading them as a visitor does."""

import base64
import io
import json
import re
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from eagles import codec, export
from eagles.model.gaussians import Metadata
from eagles.model.latents import Decoder, LatentGaussians
from eagles.web.server import make_server
from tests.formats.samples import camera_at, random_gaussians
from tests.viewer.browser import TWO_FRAMES
from tests.viewer.tabs import chromium_tab, firefox_tab

DRAWN = "document.querySelector('main')?.hidden"
STILL = "document.querySelector('canvas').ariaBusy === 'false'"
SETTLED = (
    "document.readyState === 'complete' && !!document.querySelector('main') && "
    f"({DRAWN} ? {STILL} : document.querySelector('#status').textContent !== 'Loading')"
)
HURRIED = "const { setInterval } = window; window.setInterval = (action) => setInterval(action, 100)"
RING = {str(x): camera_at((4 * np.sin(x), -1, -4 * np.cos(x))) for x in range(6)}
ROOM = torch.tensor([3.0, 1.5, 5.0])  # half its sides; the floor is at y = 1.5
# Down the middle of the room, looking from side to side.
WALK = {
    f"{step:02}": camera_at((0, 0, step / 2 - 3), (np.sin(step), 0.1, step / 2 - 3 + np.cos(step)))
    for step in range(13)
}


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    profile = tmp_path_factory.mktemp("profile")
    with chromium_tab() if request.param == "chromium" else firefox_tab(profile) as tab:
        yield tab


def room(count=2400, log_scale=-1.7):
    """Opaque blotches on the walls, the floor and the ceiling."""
    gaussians = random_gaussians(count, degree=0)
    gaussians.positions.div_(gaussians.positions.abs().amax(1, keepdim=True)).mul_(ROOM)
    gaussians.log_scales[:], gaussians.opacity_logits[:] = log_scale, 4
    return gaussians


def saved(path, gaussians, cameras):
    attributes = gaussians.attributes
    model = LatentGaussians(attributes, Decoder.identity(attributes.shape[1]), gaussians.antialiased)
    codec.save(path, model, Metadata(cameras))
    return path


def exported(file, *options):
    export.main(["--ckpt", str(file), "--out", str(file.with_suffix(".html")), *options])
    return file.with_suffix(".html")


def embedded(page):
    return b"".join(map(base64.b64decode, re.findall(r'class="piece"[^>]*>([^<]*)', Path(page).read_text())))


def psnr(expected, actual):
    return peak_signal_noise_ratio(np.asarray(expected, float), actual, data_range=1)


def stage_in(page):
    return json.loads(re.search(r'id="view"[^>]*>([^<]*)', page.read_text())[1])


@contextmanager
def serving(respond):
    with make_server(respond) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def visit(tab, page, size, link="", script=""):
    """Opens a file, and gives what the page says in place of the scene, if anything."""
    tab.open(page.as_uri() + link, size, script)
    tab.wait_for(SETTLED)
    return complaint(tab)


def complaint(tab):
    return tab.evaluate(
        "document.querySelector('main').hidden ? '' : document.querySelector('main').innerText"
    )


def picture(tab):  # [H, W, 3] in [0, 1], without the buttons
    url = tab.evaluate("document.querySelector('canvas').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGB")) / 255


def middle_of(tab, selector):
    box = tab.evaluate(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
    return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)


class Pose:
    """From an address."""

    def __init__(self, link):
        fields = {key: values[0] for key, values in parse_qs(link.partition("#")[2]).items()}
        self.at, self.to = (np.array(fields[key].split(","), float) for key in ("at", "to"))
        self.link, self.movement, self.radius = link, fields.get("move"), np.linalg.norm(self.to - self.at)
        self.forward = (self.to - self.at) / self.radius


def after(tab, action, *arguments, **options):
    """Where the address says that the camera is, once the action has changed it."""
    before = tab.evaluate("location.hash")
    action(*arguments, **options)
    tab.evaluate(TWO_FRAMES)
    tab.wait_for(f"{STILL} && location.hash !== {json.dumps(before)}")
    link = tab.evaluate("location.hash")
    return Pose(link) if link else None
