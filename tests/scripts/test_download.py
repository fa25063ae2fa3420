import io
import random
import zipfile
from types import SimpleNamespace

import pytest

from eagles.errors import EaglesError
from scripts.results.download import fetch_scene
from scripts.results.published import published

PHOTO = random.Random(0).randbytes(5000)
TRUCK = {"tandt/truck/images/000001.jpg": PHOTO, "tandt/truck/sparse/0/cameras.bin": b"cameras"}
PLAYROOM = {"db/playroom/images/a.jpg": b"a", "db/playroom/sparse/0/cameras.bin": b"b"}
ZIP = "tandt_db.zip"


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def fetch(name, root, server):
    fetch_scene(published().scenes_named(name)[name], root, server.url)


def unpacked(root):
    files = (path for path in root.rglob("*") if path.is_file() and path.parent != root)
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def test_one_download_serves_every_scene_of_an_archive(server, tmp_path):
    server.files[ZIP] = zipped(TRUCK | PLAYROOM)
    fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == TRUCK
    fetch("playroom", tmp_path, server)
    (tmp_path / ZIP).unlink()
    fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == TRUCK | PLAYROOM
    assert server.starts == [0]


def test_mip_nerf_has_two_archives_and_its_small_photos_stay_packed(server, tmp_path):
    wanted = {}
    for archive, name in ("360_v2.zip", "garden"), ("360_extra_scenes.zip", "flowers"):
        files = {f"{name}/images/a.JPG": b"large", f"{name}/sparse/0/images.bin": b"poses"}
        server.files[archive] = zipped(files | {f"{name}/images_4/a.JPG": b"small", "flowers.txt": b""})
        fetch(name, tmp_path, server)
        wanted |= files
    assert unpacked(tmp_path) == wanted


@pytest.mark.parametrize(("resumes", "starts"), [(True, [0, 1000, 3000]), (False, [0, 0, 0])])
def test_a_cut_download_goes_on(server, tmp_path, resumes, starts):
    server.files[ZIP], server.cuts, server.resumes = zipped(TRUCK), [1000, 3000], resumes
    fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == TRUCK
    assert server.starts == starts


def test_a_stuck_download_gives_up_and_a_later_one_keeps_its_bytes(server, tmp_path):
    server.files[ZIP], server.cuts = zipped(TRUCK), [1000] * 4
    with pytest.raises(EaglesError, match="run this again"):
        fetch("truck", tmp_path, server)
    assert not (tmp_path / ZIP).exists()
    fetch("truck", tmp_path, server)
    assert server.starts[-1] == 1000
    assert unpacked(tmp_path) == TRUCK


def test_a_whole_download_that_was_never_renamed_is_used(server, tmp_path):
    server.files[ZIP] = zipped(TRUCK)
    (tmp_path / f"{ZIP}.part").write_bytes(server.files[ZIP])
    fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == TRUCK


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "404"),
        (b"<html>Please log in</html>", "did not send a zip"),
        (zipped(PLAYROOM), "holds no tandt/truck/images/"),
        (zipped(TRUCK).replace(b"cameras" + b"PK", b"cameraZ" + b"PK"), "damaged"),
    ],
    ids=["missing", "page", "other scenes", "flipped"],
)
def test_a_bad_archive_leaves_no_scene(server, tmp_path, content, cause):
    server.files[ZIP] = content
    with pytest.raises(EaglesError, match=cause):
        fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == {}


def test_nothing_is_unpacked_outside_the_scene(server, tmp_path):
    link = zipfile.ZipInfo("tandt/truck/images/link")
    link.external_attr = 0o120777 << 16
    odd = {"tandt/truck/images/../../../../../out.txt": b"x", "../out.txt": b"x", link: str(tmp_path)}
    server.files[ZIP] = zipped(TRUCK | odd)
    fetch("truck", tmp_path / "in", server)
    assert all(name.startswith("tandt/truck/") for name in unpacked(tmp_path / "in"))
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert not any(path.is_symlink() for path in tmp_path.rglob("*"))


def test_a_scene_larger_than_the_free_disk_is_refused(server, tmp_path, monkeypatch):
    server.files[ZIP] = zipped(TRUCK)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=len(PHOTO)))
    with pytest.raises(EaglesError, match="free that much"):
        fetch("truck", tmp_path, server)
    assert unpacked(tmp_path) == {}
