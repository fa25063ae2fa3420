import io
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageCms

from eagles.image.__main__ import main
from eagles.image.container import HEADER_BYTES, load
from eagles.image.encoding import read_picture
from eagles.patterns.pattern import Pattern
from tests.image.oracle import psnr

PICTURE = Pattern("trees", 2, seed=1).picture(70, 50)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PICTURE).save("in.png")


def encode(options="", picture="in.png"):
    main(["encode", picture, "--out", "new/a.e2d", "--effort", "0.04", *options.split()])
    return Path("new/a.e2d").read_bytes()


def decode(options=""):
    main(["decode", "new/a.e2d", "--out", "out.png", *options.split()])
    with Image.open("out.png") as picture:
        return np.array(picture)


def test_the_budget_is_filled_and_more_bytes_are_better(capsys):
    scores = []
    for budget in (48, 200, 800):
        assert 0.97 * budget - 4 <= len(encode(f"--max-bytes {budget}")) <= budget
        scores.append(psnr(decode(), PICTURE))
        assert f"{scores[-1]:.2f} dB" in capsys.readouterr().out
    assert np.all(np.diff(scores) > 3)


@pytest.mark.parametrize("count", [1, 7, 150])
def test_a_count_of_splats_is_met(count):
    encode(f"--splats {count}")
    assert len(load(Path("new/a.e2d")).splats) == count


@pytest.mark.parametrize("method", ["gradient", "round"])
def test_a_seed_repeats(method):
    options = f"--max-bytes 150 --method {method} --effort 0.005"
    assert encode(options) == encode(options) != encode(f"{options} --seed 1")


@pytest.mark.parametrize(("method", "payload"), [("round", 3125), ("elliptical", 4000)])
def test_random_descent_has_its_fixed_layouts(method, payload):
    assert len(encode(f"--method {method} --effort 0.001 --restarts 1")) == HEADER_BYTES + payload
    assert len(load(Path("new/a.e2d")).splats) == 500


def test_ours_in_half_the_bytes_beats_random_descent_which_beats_a_flat_colour():
    scores = [psnr(PICTURE.mean((0, 1)), PICTURE)]
    for options in (
        "--method round --max-bytes 600",
        "--method elliptical --max-bytes 600",
        "--max-bytes 300",
    ):
        assert len(encode(options)) <= int(options.split()[-1])
        scores.append(psnr(decode(), PICTURE))
    assert scores == sorted(scores)
    assert scores[1] > scores[0] + 4


@pytest.mark.parametrize("method", ["gradient", "elliptical"])
def test_a_prefix_is_a_coarser_picture(method):
    encode(f"--splats 80 --method {method}")
    scores = [psnr(decode(f"--splats {count}"), PICTURE) for count in (0, 20, 40, 60, 80)]
    assert scores == sorted(scores)
    log_areas = load(Path("new/a.e2d")).splats[:, 2:4].sum(1)
    assert np.corrcoef(log_areas, np.arange(80))[0, 1] < -0.8


@pytest.mark.parametrize("option", ["--mask mask.png", "--focus 0.2 0.5", "--mask mask.png --method round"])
def test_importance_draws_detail_to_itself(option):
    Image.fromarray(np.indices((25, 35))[1] < 12).save("mask.png")
    scores = []
    for options in (option.split()[2:] if "method" in option else [], option.split()):
        encode(f"--max-bytes 250 {' '.join(options)}")
        scores.append(psnr(decode()[12:38, 4:24], PICTURE[12:38, 4:24]))
    assert scores[1] > scores[0] + 1


def test_decoding_at_other_sizes():
    encode("--max-bytes 300")
    assert decode("--size 7 90").shape == (90, 7, 3)
    assert psnr(Image.fromarray(decode("--size 0 150")).reduce(3), decode()) > 35


def test_the_timelapse_ends_on_the_result():
    encode("--max-bytes 100 --timelapse fit.mp4")
    with av.open("fit.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert psnr(frames[0], decode("--size 512 0")) < 25 < 35 < psnr(frames[-1], decode("--size 512 0"))


@pytest.mark.parametrize(("width", "height"), [(1, 1), (1, 90), (333, 2)])
def test_any_shape(width, height):
    picture = Image.fromarray(PICTURE).resize((width, height))
    picture.save("odd.png")
    assert len(encode("--max-bytes 400", "odd.png")) <= 400
    assert psnr(decode(), picture) > 30


def test_a_flat_picture_needs_no_splats():
    Image.new("RGB", (600, 500), (10, 200, 30)).save("flat.png")
    assert len(encode("--max-bytes 100", "flat.png")) < 40
    assert np.array_equal(decode(), np.full((500, 600, 3), (10, 200, 30)))


def test_pictures_as_cameras_and_editors_save_them():
    grey = Image.fromarray(PICTURE).convert("L")
    exif = Image.Exif()
    exif[0x112] = 6
    grey.rotate(90, expand=True).save("turned.png", exif=exif)
    Image.fromarray(np.array(grey, np.uint16) * 257).save("deep.png")
    Image.merge("LA", [Image.new("L", grey.size), grey.point(lambda level: 255 - level)]).save("clear.png")
    grey.save("plain.png")
    assert (
        len({encode("--max-bytes 80", f"{name}.png") for name in ("turned", "deep", "clear", "plain")}) == 1
    )


def test_a_colour_profile_is_honoured():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    for pixels, profile in ((PICTURE[..., ::-1], red_for_blue), (PICTURE, b"broken")):
        Image.fromarray(pixels).save("tagged.png", icc_profile=profile)
        assert psnr(read_picture(Path("tagged.png"), "white"), PICTURE) > 45


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("encode missing.png --out a.e2d", "not a file"),
        ("encode text.png --out a.e2d", "cannot be read"),
        ("encode wide.png --out a.e2d", "16384"),
        ("encode in.png --out in.png", "photo.e2d"),
        ("encode in.png --out a.e2d --max-bytes 20", "at least 48"),
        ("encode in.png --out a.e2d --splats 0", "--splats"),
        ("encode in.png --out a.e2d --effort nan", "--effort"),
        ("encode in.png --out a.e2d --focus 30 20", "shares"),
        ("encode in.png --out a.e2d --mask black.png", "black all over"),
        ("encode in.png --out a.e2d --mask square.png", "proportions"),
        ("encode in.png --out a.e2d --timelapse a.gif", ".mp4"),
        ("decode in.png --out a.png", "not a splat picture"),
        ("decode a.e2d --out a.txt", ".glsl"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, cause):
    Path("text.png").write_text("hello")
    for name, size in (("black", (70, 50)), ("square", (50, 50)), ("wide", (16385, 1))):
        Image.new("L", size).save(f"{name}.png")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match=cause):
        main(arguments.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_short_fit_beats_jpeg_2000_on_a_photo(real_data):
    with Image.open(real_data / "photos" / "kodim23.png") as whole:
        photo = whole.crop((128, 0, 640, 512)).resize((256, 256), Image.Resampling.LANCZOS)
    photo.save("photo.png")
    rival = io.BytesIO()
    photo.save(rival, "JPEG2000", quality_layers=[96], irreversible=True, mct=1, no_jp2=True)
    assert len(encode("--effort 0.08", "photo.png")) <= 2048 < 1.02 * rival.tell()
    assert psnr(decode(), photo) > psnr(Image.open(rival), photo) + 0.5
