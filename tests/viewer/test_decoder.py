import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
import torch

import eagles
from eagles import codec
from eagles.model.gaussians import Staging
from eagles.model.latents import Decoder, LatentGaussians
from eagles.training.recipe import preset_names

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

DRIVER = """
    import { readFileSync } from "node:fs";
    const scene = decodeEagles(readFileSync(0));
    const rows = Array.from({ length: scene.count }, (_, i) => [...scene.latents(i), ...scene.attributes(i)]);
    process.stdout.write(new Uint8Array(new Float32Array(rows.flat()).buffer));
"""


@pytest.fixture(scope="module")
def in_javascript(tmp_path_factory):
    script = tmp_path_factory.mktemp("decoder") / "decode.mjs"
    script.write_text((files("eagles.viewer") / "decoder.js").read_text() + DRIVER)
    return lambda content: subprocess.run(["node", script], input=content, capture_output=True)


def assert_same(content, in_javascript):
    model = codec.decode(content)[0]
    attributes = model.decode().attributes.numpy()
    result = in_javascript(content)
    assert not result.returncode, result.stderr
    width = model.latents.shape[1]
    table = np.frombuffer(result.stdout, np.float32).reshape(len(model), width + attributes.shape[1])
    assert np.array_equal(table[:, :width], model.latents)
    assert np.allclose(table[:, width:], attributes, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("preset", preset_names())
def test_both_decoders_agree_on_every_preset(trained, in_javascript, preset):
    fitted = eagles.fit(
        eagles.load_scene(trained / "scene"), eagles.load_recipe(preset, steps=40), device="cpu"
    )
    assert_same(codec.encode(fitted.model, fitted.staging), in_javascript)


def extreme_file(count, reach, rounded):
    """Heavy tails, correlated columns and, with a small reach, many rows to a cell."""
    generator = torch.Generator().manual_seed(count)
    latents = torch.empty(count, 14).cauchy_(generator=generator).pow(3).clamp(-(2**24), 2**24).cumsum(1) / 14
    latents[:, :3] = torch.randint(-reach, reach + 1, (count, 3), generator=generator)
    decoder = Decoder(torch.eye(14), torch.ones(14), torch.tensor([flag == "1" for flag in rounded]))
    return codec.encode(LatentGaussians(latents, decoder), Staging())


@pytest.mark.parametrize(
    ("count", "reach", "rounded"),
    [
        (0, 1, "1" * 14),
        (1, 1, "1" * 14),
        (3000, 1, "1" * 14),
        (3000, 10**6, "1110" * 3 + "01"),
        (500, 9, "01" * 7),
    ],
)
def test_both_decoders_agree_on_extreme_tables(in_javascript, count, reach, rounded):
    assert_same(extreme_file(count, reach, rounded), in_javascript)


def test_damage_is_refused(in_javascript):
    content = extreme_file(100, 9, "1" * 14)
    for damaged in (content[:-1], content[:9], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        assert b"Error: The scene is damaged" in in_javascript(damaged).stderr
