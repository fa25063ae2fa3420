import numpy as np
import pytest

from eagles.errors import EaglesError
from eagles.image.coding import decode_codes, encode_codes, hilbert_curves
from eagles.image.container import pack, unpack
from eagles.image.lattice import CELLS, lattice
from eagles.image.layouts import payload_from_fields
from tests.image import reader

SIZE, GREY = (150, 70), np.array([128, 128, 128])


def random_codes(count, size=SIZE):
    rng, shapes = np.random.default_rng(count), lattice().shapes
    kinds = shapes["tier"] * 100 + shapes["layer"] * 10 + shapes["octave"]
    odds = 1 / np.bincount(kinds)[kinds]
    chosen = rng.choice(len(shapes), count, p=odds / odds.sum())
    sides = CELLS[shapes["layer"][chosen]]
    places = [
        rng.integers(-(-side // sides) * shapes[axis][chosen])
        for side, axis in zip(size, ("columns", "rows"))
    ]
    levels = rng.integers(-4095, 4096, (count, 3)) >> rng.integers(13, size=(count, 3))
    return np.column_stack([chosen, *places, levels])


def file_of(codes):
    return pack("gradient", SIZE, SIZE, GREY, b"\x14" + encode_codes(codes, SIZE)[0])


def rows(array):
    return sorted(np.round(array, 6).tolist())


@pytest.mark.parametrize(("count", "size"), [(0, SIZE), (1, (1, 1)), (50, (2000, 3)), (5000, SIZE)])
def test_codes_come_back(count, size):
    codes = random_codes(count, size)
    assert rows(decode_codes(encode_codes(codes, size)[0], size)) == rows(codes)


def test_a_gap_far_longer_than_the_rest_comes_back():
    codes = np.tile([0, 0, 0, 5, 0, 0], (9000, 1))
    codes[-1, 1] = 512 // 2 * lattice().shapes["columns"][0] - 1
    assert rows(decode_codes(encode_codes(codes, (512, 512))[0], (512, 512))) == rows(codes)


def test_the_documented_reader_reads_the_same_splats():
    content = file_of(random_codes(300))
    assert content[:4] + content[8:20] == b"E2D\x01\x00" + b"\x96\x00\x46\x00" * 2 + b"\x80" * 3
    assert rows(list(reader.Reader(content[20:]).splats(*SIZE))) == rows(unpack(content).splats)


def test_every_shape_is_as_documented_and_far_from_a_rounding_tie():
    fields = ["tier", "layer", "log_length", "log_thickness", "direction", "directions", "columns", "rows"]
    for tier, layer, length, thickness, direction, count, *grid in lattice().shapes[fields].tolist():
        assert reader.directions(2**tier, 2**length, 2**thickness) == count
        assert reader.grid(2 ** max(1, layer - 1), 2**tier, 2**length, 2**thickness, direction, count) == grid


def test_the_curve_steps_from_each_cell_to_a_neighbour():
    curves = hilbert_curves((64, 64))
    assert (np.abs(np.diff(curves.cells[: curves.starts[1]], axis=0)).sum(1) == 1).all()


@pytest.mark.parametrize(
    ("method", "fields", "bits", "splat"),
    [
        ("round", [1, 511, 88, 255, 0, 3], [9, 9, 8, 8, 8, 8], [1.5, 255.75, 1, 1, 0, 255, 0, 3]),
        (
            "elliptical",
            [1, 511, 88, 0, 64, 9, 74, 0],
            [9, 9, 8, 8, 8, 8, 7, 7],
            [1.5, 255.75, 1, -1, 0.25, 29, 9, 0],
        ),
    ],
)
def test_the_fixed_layouts(method, fields, bits, splat):
    payload = payload_from_fields(np.array([fields] * 3), method == "elliptical")
    expected = "".join(f"{field:0{width}b}" for field, width in zip(fields, bits)) * 3
    assert "".join(f"{byte:08b}" for byte in payload) == expected + "0" * (-len(expected) % 8)
    assert unpack(pack(method, (512, 256), (512, 256), GREY, payload)).splats.tolist() == [splat] * 3


def test_any_cut_or_changed_byte_is_refused():
    content = file_of(random_codes(10))
    flipped = [content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in range(len(content))]
    for damaged in [*flipped, *(content[:at] for at in range(len(content))), content + b"\0"]:
        with pytest.raises(EaglesError, match=r"damaged|not a splat picture|version"):
            unpack(damaged)
