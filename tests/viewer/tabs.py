"""A tab of Chromium or of Firefox, each taking real mouse, key and touch events through the same calls."""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.viewer.browser import chromium

PATIENCE = 60  # seconds
SHOWN = "document.documentElement.innerText"


class Tab:
    def wait_for(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, f"still not true: {expression}\n{self.evaluate(SHOWN)}"
            time.sleep(0.02)
        return value

    def press(self, *keys):
        """Together, and lets them go."""
        for key in keys:
            self.key(key, is_down=True)
        for key in reversed(keys):
            self.key(key, is_down=False)


class ChromiumTab(Tab):
    def __init__(self, page):
        self.page, self.session, self.script = page, page.context.new_cdp_session(page), None
        self.session.send("Page.enable")
        self.requests = []
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, url, size, script="", is_whole=True):
        """`script` runs before the page's own. Firefox waits for the page's end, if it `is_whole`."""
        self.page.goto("about:blank")
        self.resize(size)
        if self.script:
            self.session.send("Page.removeScriptToEvaluateOnNewDocument", self.script)
        self.script = self.session.send("Page.addScriptToEvaluateOnNewDocument", {"source": script})
        self.requests.clear()
        self.page.goto(url, wait_until="commit", timeout=1000 * PATIENCE)

    def resize(self, size):
        self.page.set_viewport_size({"width": size[0], "height": size[1]})

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def key(self, key, is_down):
        (self.page.keyboard.down if is_down else self.page.keyboard.up)(key)

    def mouse(self, *points, button=0):
        """Presses at the first point, and lets go at the last."""
        name = ["left", "middle", "right"][button]
        self.page.mouse.move(*points[0])
        self.page.mouse.down(button=name)
        for point in points[1:]:
            self.page.mouse.move(*point)
        self.page.mouse.up(button=name)

    def wheel(self, point, down):
        self.page.mouse.move(*point)
        self.page.mouse.wheel(0, down)

    def touch(self, *fingers):
        """Each finger is a list of points, as `mouse` takes."""
        for step, points in enumerate([*zip(*fingers), []]):
            kind = "touchStart" if not step else "touchMove" if points else "touchEnd"
            touches = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(points)]
            self.session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})


class FirefoxTab(Tab):
    """Through WebDriver BiDi, as Playwright drives only its own build of Firefox."""

    NAMES = "Tab Enter Shift Escape ArrowLeft ArrowUp ArrowRight ArrowDown".split()  # noqa: SIM905
    KEYS = dict(zip(NAMES, "\ue004\ue006\ue008\ue00c\ue012\ue013\ue014\ue015"))  # noqa: RUF012

    def __init__(self, socket):
        self.socket, self.ids, self.script, self.requests = socket, itertools.count(1), None, []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]  # the first has no focus
        self.send("session.subscribe", events=["network.beforeRequestSent"], contexts=[self.context])

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": next(self.ids), "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE)))["type"] == "event":
            self.requests.append(reply["params"]["request"]["url"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def open(self, url, size, script="", is_whole=True):
        self.send("browsingContext.navigate", context=self.context, url="about:blank", wait="complete")
        self.resize(size)
        if self.script:
            self.send("script.removePreloadScript", **self.script)
        self.script = self.send("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")
        self.requests.clear()
        self.send(
            "browsingContext.navigate",
            context=self.context,
            url=url,
            wait="interactive" if is_whole else "none",
        )

    def resize(self, size):
        viewport = {"width": size[0], "height": size[1]}
        self.send("browsingContext.setViewport", context=self.context, viewport=viewport)

    def evaluate(self, expression):
        expression = f"Promise.resolve({expression}).then(value => JSON.stringify(value ?? null))"
        target = {"context": self.context}
        reply = self.send("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def act(self, *sources):
        self.send("input.performActions", context=self.context, actions=sources)

    def key(self, key, is_down):
        action = {"type": "keyDown" if is_down else "keyUp", "value": self.KEYS.get(key, key)}
        self.act({"type": "key", "id": "keys", "actions": [action]})

    def mouse(self, *points, button=0):
        self.act(_pointer("mouse", 0, points, button))

    def wheel(self, point, down):
        action = {"type": "scroll", "x": point[0], "y": point[1], "deltaX": 0, "deltaY": down}
        self.act({"type": "wheel", "id": "wheel", "actions": [action]})

    def touch(self, *fingers):
        self.act(*(_pointer("touch", index, points) for index, points in enumerate(fingers)))


def _pointer(kind, index, points, button=0):
    first, *others = ({"type": "pointerMove", "x": x, "y": y} for x, y in points)
    down, up = ({"type": name, "button": button} for name in ("pointerDown", "pointerUp"))
    actions = [first, down, *others, up]
    return {
        "type": "pointer",
        "id": f"{kind}{index}",
        "parameters": {"pointerType": kind},
        "actions": actions,
    }


@contextmanager
def chromium_tab():
    with chromium() as browser, browser.new_context(has_touch=True) as context:
        yield ChromiumTab(context.new_page())


@contextmanager
def _running(command, log, announcement, **environment):
    """Gives what the program announces, once it has."""
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment) as program,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while not (found := re.search(announcement, log.read_text(), re.MULTILINE)):
                assert program.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield found[1]
        finally:
            program.terminate()


@contextmanager
def firefox_tab(profile):
    client = pytest.importorskip("websockets.sync.client")
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (executable and shutil.which("Xvfb")):
        pytest.skip("needs firefox on PATH, and Xvfb, as it has no WebGL without a display")
    preferences = {"webgl.force-enabled": True, "network.dns.disabled": True, "network.proxy.type": 0}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))
    command = [executable, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
    with (
        _running(["Xvfb", "-displayfd", "1"], profile / "display.log", r"^(\d+)\n") as display,
        _running(command, profile / "firefox.log", r"(ws://\S+)\n", DISPLAY=f":{display}") as address,
        client.connect(f"{address}/session", max_size=None, proxy=None) as socket,
    ):
        yield FirefoxTab(socket)
