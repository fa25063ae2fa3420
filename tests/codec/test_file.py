import struct
import sys
import zlib

import numpy as np
import pytest
import torch

from eagles import codec
from eagles.errors import EaglesError
from eagles.model.camera import Camera
from eagles.model.gaussians import Metadata
from eagles.model.latents import Contraction, Decoder, LatentGaussians
from tests.viewer.javascript import needs_node

STAGING = Metadata(
    {"día 1/a.jpg": Camera(torch.eye(4).roll(1, 1)[[3, 0, 1, 2]], (500.25, 499.5), (320.0, 241.5), 640, 480)},
    origin=(4_500_000.25, -3.0, 17.0),
    max_width=700,
)
ROLES = {
    "all rounded": [True] * 12,
    "some rounded": [False] * 6 + [True] * 4 + [False, True],
    "floats": [False] * 12,
    "only a grid": [True] * 3 + [False] * 9,
}


def make_model(count, rounded, spread=4.0):
    random = torch.Generator().manual_seed(count)
    latents = torch.randn(count, len(rounded), generator=random) * spread
    weight = torch.randn(len(rounded), 23, generator=random).triu() / 100
    space = Contraction((1.0, 2.0, 3.0), 4.5)
    decoder = Decoder(weight, torch.randn(23, generator=random) / 10, torch.tensor(rounded), space)
    return LatentGaussians(latents, decoder, antialiased=True)


def rows(table):
    return sorted(table.tolist())


def resealed(content):
    end = int.from_bytes(content[12:16], "little")
    return content[:8] + struct.pack("<I", zlib.crc32(content[12:end])) + content[12:]


def with_count(content, count):
    at = codec.read_header(content).length - 31
    return resealed(content[:at] + struct.pack("<I", count) + content[at + 4 :])


@pytest.mark.parametrize("rounded", ROLES.values(), ids=ROLES)
@pytest.mark.parametrize(("count", "spread"), [(0, 1), (1, 3), (500, 0.1), (2000, 4), (300, 1e5)])
def test_a_file_gives_back_the_rounded_latents(count, spread, rounded):
    model = make_model(count, rounded, spread)
    [decoded], _ = codec.decode(codec.encode(model, STAGING))
    expected = np.where(rounded, np.rint(model.latents.numpy()), model.latents.numpy())
    assert rows(decoded.latents) == rows(expected)
    assert torch.equal(decoded.decoder.weight, model.decoder.weight)
    assert torch.equal(decoded.decoder.bias, model.decoder.bias)
    assert (decoded.decoder.contraction, decoded.antialiased) == (model.decoder.contraction, True)


def test_cameras_and_origin_come_back(tmp_path):
    codec.save(tmp_path / "new" / "a.eagles", make_model(5, ROLES["floats"]), STAGING)
    metadata = codec.load(tmp_path / "new" / "a.eagles").staging
    (name, camera), (original,) = *metadata.cameras.items(), STAGING.cameras.values()
    assert (name, metadata.origin, metadata.max_width) == ("día 1/a.jpg", STAGING.origin, 700)
    assert torch.equal(camera.camera_from_world, original.camera_from_world)
    assert vars(camera) | {"camera_from_world": 0} == vars(original) | {"camera_from_world": 0}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' file names are Unicode")
def test_names_need_not_be_utf_8(tmp_path):
    names = ["caf\udce9.jpg", "caf\udce8.jpg", "café.jpg", "\ud83d.jpg"]  # the last, as Windows allows
    path = tmp_path / "caf\udce9" / "caf\udce9.eagles"
    codec.save(
        path, make_model(5, ROLES["floats"]), Metadata(dict.fromkeys(names, *STAGING.cameras.values()))
    )
    assert list(codec.load(path).staging.cameras) == names
    assert b"caf\xed\xb3\xa9.jpg" in path.read_bytes()


@needs_node
def test_javascript_passes_over_such_a_name(in_javascript):
    model, metadata = (
        make_model(5, ROLES["floats"]),
        Metadata(dict.fromkeys(["\udce9"], *STAGING.cameras.values())),
    )
    assert rows(in_javascript(codec.encode(model, metadata))[0]) == rows(model.latents)


def test_independent_values_cost_their_entropy():
    model = make_model(40_000, [False] + [True] * 6)
    model.decoder.weight[:, :11] = 0  # or the order of the rows would tell of their values
    values = model.latents[:, 1:].round()
    counts = values.unique(return_counts=True)[1]
    entropy = float(-(counts * (counts / values.numel()).log2()).sum()) / 8
    size = len(codec.encode(model, Metadata())) - 4 * len(model)
    assert 0.99 * entropy < size < 1.03 * entropy


def test_values_like_their_neighbours_cost_much_less():
    model = make_model(20_000, ROLES["all rounded"], spread=20)
    model.latents[:, 3:] = 8 * torch.sin(model.latents[:, :3] / 15).repeat(1, 3)
    smooth = len(codec.encode(model, Metadata()))
    for column in range(3, 12):
        order = torch.randperm(len(model), generator=torch.Generator().manual_seed(column))
        model.latents[:, column] = model.latents[order, column]
    assert smooth < 0.6 * len(codec.encode(model, Metadata()))


def with_steps(count):
    """Column 3 holds the shift of the grid and of columns 4 to 6, and twice that of columns 7 and 8."""
    model = make_model(count, ROLES["all rounded"], spread=60)
    model.decoder.weight[3] = 0
    shifts = model.latents[:, 3:4].copy_(torch.arange(count)[:, None] % 6)
    for columns, steps in ([0, 1, 2, 4, 5, 6], 2**shifts), ([7, 8], 2 ** (shifts // 2)):
        model.latents[:, columns] = (model.latents[:, columns] / steps).round() * steps
    return model


def test_bits_below_a_row_s_steps_are_not_stored():
    model = with_steps(6000)
    content = codec.encode(model, Metadata())
    assert rows(codec.decode(content)[0][0].latents) == rows(model.latents.round())
    model.latents[5, [0, 4, 5, 6, 7, 8]] += 1  # now off its steps, which must cost bits and lose nothing
    plain = codec.encode(model, Metadata())
    assert rows(codec.decode(plain)[0][0].latents) == rows(model.latents.round())
    assert 8 * (len(plain) - len(content)) / len(model) > 8


@needs_node
def test_javascript_reads_such_steps(in_javascript):
    model = with_steps(3000)
    assert rows(in_javascript(codec.encode(model, Metadata()))[0]) == rows(model.latents.round())


def test_rows_that_are_not_finite_are_left_out():
    model = make_model(10, ROLES["some rounded"])
    model.latents[2, 0], model.latents[5, 7] = torch.nan, torch.inf
    assert len(codec.decode(codec.encode(model, STAGING))[0][0]) == 8


def test_identical_rows_take_a_byte_each():
    model = make_model(50_000, ROLES["all rounded"], spread=0)
    content = codec.encode(model, STAGING)
    assert len(content) >= 50_000
    assert len(codec.decode(content)[0][0]) == 50_000


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "not an .eagles file"),
        (lambda content: content[:9], "ends early"),
        (lambda content: content[:-1], "cut short"),
        (lambda content: content + b"0", "too long"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:], "checksum"),
        (lambda content: content[:6] + b"\x09\x00" + content[8:], "version 9"),
        (lambda content: with_count(content, 19_000_000), "19,000,000"),
        (lambda content: resealed(content[:68] + struct.pack("<f", 2) + content[72:]), "camera"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, cause):
    path = tmp_path / "broken.eagles"
    path.write_bytes(damage(codec.encode(make_model(200, ROLES["all rounded"]), STAGING)))
    with pytest.raises(EaglesError, match=f"broken.eagles.*{cause}"):
        codec.load(path)


@pytest.fixture(scope="module")
def place():
    blocks = [make_model(count, ROLES["all rounded"], spread=9) for count in (45_000, 0, 700)]
    return blocks, codec.encode(blocks, STAGING)


def test_blocks_come_back_in_chunks_that_their_bounds_hold(place, tmp_path):
    blocks, content = place
    decoded, chunks = codec.decode(content)[0], codec.read_header(content).chunks
    assert [rows(each.latents) for each in decoded] == [rows(each.latents.round()) for each in blocks]
    assert [(chunk.level, chunk.block) for chunk in chunks] == [(0, 0), (0, 2), (1, 0), (1, 0)]
    (tmp_path / "a.eagles").write_bytes(content)
    chunks.sort(key=lambda chunk: chunk.block)
    positions = codec.load(tmp_path / "a.eagles").gaussians.positions
    for chunk, own in zip(chunks, positions.split([chunk.count for chunk in chunks])):
        assert chunk.bounds == pytest.approx([*own.amin(0).tolist(), *own.amax(0).tolist()], rel=1e-3)


def test_a_prefix_is_read_only_when_asked_for(place):
    content = place[1]
    whole, second = codec.decode(content)[0], codec.read_header(content).chunks[1]
    with pytest.raises(ValueError, match="cut short"):
        codec.decode(content[: second.end])
    for end, counts in (second.end, [7500, 0, 700]), (second.end - 1, [7500, 0, 0]):
        blocks = codec.decode(content[:end], prefix=True)[0]
        assert list(map(len, blocks)) == counts
        assert torch.equal(blocks[0].latents, whole[0].latents[:7500])


@needs_node
def test_javascript_reads_blocks_and_chunks(place, in_javascript):
    latents = torch.cat([block.latents for block in codec.decode(place[1])[0]])
    assert np.array_equal(in_javascript(place[1])[0], latents)
