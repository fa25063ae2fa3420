import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from eagles.patterns.__main__ import main
from eagles.patterns.pattern import Pattern

both_kinds = pytest.mark.parametrize("kind", ["network", "trees"])


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def mean_frequency(picture):
    """Cycles a picture, weighted by power."""
    side = len(picture)
    window = np.outer(np.hanning(side), np.hanning(side))[..., None]
    power = (np.abs(np.fft.fft2((picture - picture.mean((0, 1))) * window, axes=(0, 1))) ** 2).sum(2)
    cycles = np.fft.fftfreq(side, 1 / side)
    return np.average(np.hypot(cycles, cycles[:, None]), weights=power)


@both_kinds
def test_detail_grows_with_sigma(kind):
    frequencies = [
        np.mean([mean_frequency(Pattern(kind, sigma, seed=seed).picture(128, 128)) for seed in range(4)])
        for sigma in (1, 2, 3, 4)
    ]
    assert np.all(np.diff(frequencies) > 0.5)
    assert frequencies[-1] > 2 * frequencies[0]


@both_kinds
def test_a_seed_is_one_picture_at_any_resolution(kind):
    small = Pattern(kind, 2, seed=5).picture(200, 125)
    large = Image.fromarray(Pattern(kind, 2, seed=5).picture(800, 500))
    assert difference(small, large.reduce(4)) < 1
    assert difference(small, Pattern(kind, 2, seed=6).picture(200, 125)) > 20


def test_a_tree_paints_flat_regions():
    picture = Pattern("trees", 1, depth=3).picture(256, 256)
    counts = np.unique(picture.reshape(-1, 3), axis=0, return_counts=True)[1]
    assert np.sort(counts)[-8:].sum() > 0.95 * 256**2


@both_kinds
def test_a_loop_has_no_seam(kind):
    def steps(loop):
        frames = list(Pattern(kind, 2).frames(64, 48, count=20, fps=10, loop=loop))
        return [difference(a, b) for a, b in zip(frames, frames[1:] + frames[:1])]

    *inside, seam = steps(loop=True)
    assert 0 < 0.7 * min(inside) < seam < 1.3 * max(inside)
    *inside, seam = steps(loop=False)
    assert seam > 3 * max(inside)


def test_memory_is_little_more_than_the_picture():
    pattern = Pattern("network", 2)
    tracemalloc.start()
    picture = pattern.picture(1280, 720)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < picture.nbytes + 10e6


@pytest.mark.parametrize(("name", "format"), [("a.png", "PNG"), ("a.JPG", "JPEG")])
def test_the_command_writes_pictures(tmp_path, name, format):
    path = tmp_path / "new" / name
    main(["--kind", "trees", "--sigma", "1", "--seed", "3", "--size", "97", "1", "--out", str(path)])
    with Image.open(path) as picture:
        assert picture.format == format
        assert difference(picture, Pattern("trees", 1, seed=3).picture(97, 1)) < 2


def test_the_command_writes_videos(tmp_path):
    main(["--size", "128", "96", "--sigma", "1", "--seconds", "0.5", "--out", str(tmp_path / "a.mp4")])
    with av.open(tmp_path / "a.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(frames) == 15
    assert difference(frames[0], Pattern("network", 1).picture(128, 96)) < 5


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.gif", "", ".png"),
        ("a.png", "--sigma nan", "sigma"),
        ("a.png", "--depth 0", "depth"),
        ("a.png", "--seed -1", "seed"),
        ("a.png", "--size 0 10", "side"),
        ("a.mp4", "--size 99999 10", "side"),
        ("a.mp4", "--fps 0", "fps"),
    ],
)
def test_bad_options_get_one_line_and_no_file(tmp_path, name, options, cause):
    with pytest.raises(SystemExit, match=cause):
        main(["--out", str(tmp_path / name), *options.split()])
    assert not list(tmp_path.iterdir())
