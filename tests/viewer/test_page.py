"""What a page draws, and what it says when it cannot."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from socket import create_server

import numpy as np
import pytest
import torch
from PIL import Image

from eagles import render, view
from eagles.evaluation.scores import render_clamped
from eagles.rendering.viewpoints import Viewpoint
from eagles.web.server import only
from tests.formats.samples import camera_at, random_gaussians
from tests.viewer.pages import HURRIED, RING, complaint, exported, picture, psnr, room, saved, serving, visit

SIZE = (160, 120)
LINK = "#at=0.5,-0.4,-1.9&to=0,0,0&up=0.05,-1,0&fov=50"  # near enough for Gaussians to reach in from outside
TITLE = '</title><script>document.title = 1</script>"&amp; {{ 2 * 3 }} é'
# The page takes half floats where there is a GPU, which there is not here.
AS_ON_A_GPU = """
    const { prototype } = WebGL2RenderingContext, { getExtension } = prototype;
    prototype.getExtension = function (name) {
      return name === "EXT_float_blend" ? null : getExtension.call(this, name);
    };
"""


def rendered(file, link, size, *options):
    sides = "--width", str(size[0]), "--height", str(size[1])
    render.main(
        ["--ckpt", str(file), "--out", str(file.with_suffix(".png")), "--path", link, *sides, *options]
    )
    return np.asarray(Image.open(file.with_suffix(".png"))) / 255


def under_a_sky(degree=3, antialiased=False):
    gaussians = random_gaussians(1200, degree, antialiased)
    gaussians.log_scales[::2] -= 2
    gaussians.positions[0], gaussians.log_scales[0] = torch.tensor([1.3, -0.4, -1.0]), -1.3
    gaussians.positions[800:] *= 1e6
    gaussians.log_scales[800:] += np.log(1e6)
    gaussians.harmonics[::9, 0] += 4  # brighter than white
    return gaussians


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    file = saved(tmp_path_factory.mktemp("page") / "a.eagles", random_gaussians(300, 0), RING)
    return exported(file, "--title", TITLE)


@pytest.mark.parametrize(
    ("degree", "antialiased", "background", "script"),
    [(3, False, "black", AS_ON_A_GPU), (1, True, "#87ceeb", "")],
    ids=["harmonics", "antialiased"],
)
def test_a_page_asks_for_nothing_and_matches_render(tab, tmp_path, degree, antialiased, background, script):
    file = saved(tmp_path / "a.eagles", under_a_sky(degree, antialiased), RING)
    page = exported(file, "--background", background)
    assert not visit(tab, page, SIZE, LINK, script)
    assert psnr(rendered(file, LINK, SIZE, "--background", background), picture(tab)) > 42
    assert all(url.startswith((page.as_uri(), "blob:", "data:")) for url in tab.requests)


def test_a_page_opens_at_a_photo_and_keeps_its_look_when_small(tab, tmp_path):
    camera = camera_at((0.5, -0.4, -2.5), up=(0.05, -1, 0), size=SIZE)
    camera = replace(camera, focal=(150.0, 160.0), principal_point=(76.0, 63.0))
    gaussians = random_gaussians(3000, 0)
    gaussians.log_scales[:, 1:] -= 4  # needles, which a fixed blur would swell
    assert not visit(tab, exported(saved(tmp_path / "a.eagles", gaussians, {"a": camera})), SIZE)
    expected = render_clamped(gaussians, camera).numpy()
    assert psnr(expected, picture(tab)) > 45
    for times in (2, 4):
        width, height = 160 // times, 120 // times
        tab.resize((width, height))
        tab.wait_for(f"document.querySelector('canvas').width === {width}")
        shrunk = expected.reshape(height, times, width, times, 3).mean((1, 3))
        assert psnr(shrunk, render_clamped(gaussians, camera.resized(width, height)).numpy()) < 24
        assert psnr(shrunk, picture(tab)) > 36


def test_a_window_wider_than_the_photos_has_no_more_fog_than_they_had(tab, tmp_path):
    gaussians, link = room(3000, -2.2), "#at=2.5,0,0&to=2.5,0,5&up=0,-1,0&fov=60"
    gaussians.positions[:9] = torch.tensor([2.9, 0, 0.03])  # beside the camera
    narrow = Viewpoint.from_link(link).camera(40, 120)
    file = saved(tmp_path / "a.eagles", gaussians, {"a": narrow})
    assert not visit(tab, exported(file), (240, 120), link)
    assert psnr(rendered(file, link, (240, 120)), picture(tab)) > 42
    plain = render_clamped(gaussians, Viewpoint.from_link(link).camera(240, 120)).numpy()
    photo = render_clamped(gaussians, narrow)
    assert psnr(photo, picture(tab)[:, 100:140]) > psnr(photo, plain[:, 100:140]) + 6


def test_the_title_stays_text_and_a_lost_context_is_told(tab, page):
    assert not visit(tab, page, SIZE)
    assert tab.evaluate("[document.title, document.querySelector('h2').textContent]") == [TITLE, TITLE]
    tab.evaluate(
        "document.querySelector('canvas').getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
    )
    tab.wait_for("!document.querySelector('main').hidden")
    assert "took the graphics away" in complaint(tab)


def test_trouble_gets_a_readable_message(tab, page, tmp_path):
    assert "WebGL 2" in visit(tab, page, SIZE, script="HTMLCanvasElement.prototype.getContext = () => null")
    whole, damaged = page.read_text(), tmp_path / "a.html"
    for cut in (whole.index('id="scripts"') + 999, len(whole) - 999):
        damaged.write_text(whole[:cut])
        assert "cut short. Reload" in visit(tab, damaged, SIZE)
    damaged.write_text(whole[:-999] + "AAAA" + whole[-995:])
    assert "scene is damaged" in visit(tab, damaged, SIZE)


def test_a_dropped_connection_is_told(tab, page):
    whole = page.read_bytes()
    with create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:

        def answer():
            with server.accept()[0] as connection:
                connection.recv(9999)
                headers = (
                    f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: {len(whole)}\r\n\r\n"
                )
                connection.sendall(headers.encode() + whole[:-999])

        server.settimeout(60)
        pool.submit(answer)
        tab.open(f"http://127.0.0.1:{server.getsockname()[1]}/", SIZE, HURRIED)
        tab.wait_for("/reload it/i.test(document.documentElement.innerText)")


def test_the_server_is_local_and_gives_out_only_the_page(page, tmp_path):
    def get(path, **headers):
        with closing(HTTPConnection(*server.server_address)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()

    with serving(only({"index.html": b"the page", "a/0.bin": b"a chunk"})) as server:
        assert server.server_address[0] == view.Options(tmp_path).host == "127.0.0.1"
        assert get("/") == get("/?a", Host="localhost:1") == (200, b"the page")
        assert get("/a/0.bin") == (200, b"a chunk")
        assert [get(path)[0] for path in ("/pyproject.toml", "/../a")] == [404, 404]
        assert get("/", Host="elsewhere.example")[0] == 403
        with pytest.raises(SystemExit, match="choose another --port"):
            view.main(["--ckpt", str(page.with_suffix(".eagles")), "--port", str(server.server_port)])
