import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from eagles.errors import EaglesError
from eagles.image.painting import Painting
from eagles.image.shader import shadertoy
from tests.image import oracle

CANVAS, BACKGROUND, SCREEN = (48, 32), np.array([90.0, 20.0, 60.0]), (80, 40)

# Wraps each shader as Shadertoy does, and leaves its pixels or the compiler's complaint in the page.
PAGE = """<body><script>
const [width, height] = SCREEN, gl = new OffscreenCanvas(width, height).getContext("webgl2");
const results = SHADERS.map(source => {
  const program = gl.createProgram();
  for (const [kind, text] of [
    [gl.VERTEX_SHADER, `void main() {
      gl_Position = vec4(4 * (gl_VertexID & 1) - 1, 4 * (gl_VertexID >> 1) - 1, 0, 1); }`],
    [gl.FRAGMENT_SHADER, `precision highp float; precision highp int;
      uniform vec3 iResolution; out vec4 result;
      ${source}
      void main() { mainImage(result, gl_FragCoord.xy); }`],
  ]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, "#version 300 es\\n" + text);
    gl.compileShader(shader);
    if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) return gl.getShaderInfoLog(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.uniform3f(gl.getUniformLocation(program, "iResolution"), width, height, 1);
  gl.drawArrays(gl.TRIANGLES, 0, 3);
  const pixels = new Uint8Array(4 * width * height);
  gl.readPixels(0, 0, width, height, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
  return [...pixels];
});
document.body.textContent = JSON.stringify(results);
</script>"""
FLAGS = (
    "--headless --use-angle=swiftshader --enable-unsafe-swiftshader --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync --dump-dom"
)


def run_in_chromium(shaders, screen, folder):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    page = folder / "page.html"
    page.write_text(PAGE.replace("SCREEN", json.dumps(screen)).replace("SHADERS", json.dumps(shaders)))
    flags = [*FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    done = subprocess.run(
        [chromium, *flags, page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    results = json.loads(re.search(r"<body>(.*)</body>", done.stdout, re.DOTALL)[1])
    assert not [complaint for complaint in results if isinstance(complaint, str)]
    return np.reshape(results, (len(shaders), screen[1], screen[0], 4))[:, ::-1, :, :3]


def test_shaders_draw_the_picture_in_chromium(tmp_path):
    paintings = [
        Painting((96, 64), CANVAS, BACKGROUND, oracle.random_splats(count, CANVAS), covers)
        for count, covers in ((40, False), (200, True), (1, False), (0, False))
    ]
    screens = run_in_chromium([shadertoy(painting) for painting in paintings], SCREEN, tmp_path)
    for painting, screen in zip(paintings, screens):
        expected = oracle.draw(painting.splats, BACKGROUND, CANVAS, (60, 40), painting.covers).clip(0, 255)
        assert np.abs(screen - np.pad(expected, ((0, 0), (10, 10), (0, 0)))).max() < 1.5


def test_too_many_splats_for_a_shader():
    with pytest.raises(EaglesError, match="--splats 2048"):
        shadertoy(Painting(CANVAS, CANVAS, BACKGROUND, oracle.random_splats(2049, CANVAS), False))
