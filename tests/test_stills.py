import pytest
from PIL import Image

from eagles.image.__main__ import main as image
from eagles.patterns.__main__ import main as patterns
from tests.frozen.values import FOLDER


def decode(arguments):
    image(["decode", str(FOLDER / "pictures-1/round.e2d"), *arguments])


@pytest.mark.parametrize("command", [decode, patterns])
@pytest.mark.parametrize("ending", [".png", ".jpg"])
def test_our_own_picture_is_replaced_but_never_a_photo(tmp_path, command, ending):
    ours, photo = tmp_path / f"ours{ending}", tmp_path / f"photo{ending}"
    for side in ("20", "30"):
        command(["--out", str(ours), "--size", side, side])
    assert Image.open(ours).size == (30, 30)
    Image.new("RGB", (7, 7)).save(photo)
    with pytest.raises(SystemExit, match="eagles did not make"):
        command(["--out", str(photo), "--size", "20", "20"])
    assert Image.open(photo).size == (7, 7)
