"""Headless Chromium, with the page's libraries served from their npm packages and no other network."""

import io
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from tests.formats.samples import NODE_MODULES

CDN = re.compile(r"https://cdn\.jsdelivr\.net/npm/(.+?)@[\d.]+/(.+)")
FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTLED = "document.querySelector('main').hidden || !/^Loading/.test(document.querySelector('p').textContent)"


def from_npm(url):
    return NODE_MODULES.joinpath(*CDN.fullmatch(url).groups()).read_bytes()


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    executable = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=FLAGS)


@contextmanager
def visiting(browser, url, size, library=from_npm, script=""):
    """`library` gives the bytes at a URL, or None for no network. `script` runs before the page's own."""

    def answer(route):
        if (body := library(route.request.url)) is None:
            route.abort()
        else:
            route.fulfill(
                body=body, content_type="text/javascript", headers={"Access-Control-Allow-Origin": "*"}
            )

    with browser.new_context(viewport={"width": size[0], "height": size[1]}, has_touch=True) as context:
        context.set_default_timeout(180_000)
        context.route(CDN, answer)
        context.add_init_script(script)
        page = context.new_page()
        page.goto(url)
        page.wait_for_function(SETTLED, polling=100)
        yield page


def screenshot(page):  # [H, W, 3] in [0, 1]
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255
