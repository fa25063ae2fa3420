"""Pages that draw before their scene has arrived, and that hold only a part of a large one."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from socket import create_server

import pytest
import torch

import eagles
from eagles import codec, export
from eagles.evaluation.scores import render_clamped
from eagles.formats import export_splats
from eagles.model.gaussians import Gaussians, Metadata, Splats
from eagles.model.latents import Decoder, LatentGaussians
from eagles.rendering.viewpoints import Viewpoint
from eagles.web.server import only
from tests.formats.samples import random_gaussians
from tests.viewer.javascript import needs_node
from tests.viewer.pages import (
    DRAWN,
    HURRIED,
    RING,
    SETTLED,
    embedded,
    exported,
    picture,
    psnr,
    saved,
    serving,
    visit,
)

SIZE = (160, 120)
NOTICE = "document.querySelector('#notice').textContent"
HOUSES, STRIDE = 5, 30


def facing(house):
    return f"#at={STRIDE * house},-0.4,-3&to={STRIDE * house},0,0&up=0,-1,0&fov=50"


def likeness(tab, gaussians, link):
    return psnr(render_clamped(gaussians, Viewpoint.from_link(link).camera(*SIZE)), picture(tab))


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    """A block for each house."""
    houses = [random_gaussians(500, 0, seed=seed) for seed in range(HOUSES)]
    for number, house in enumerate(houses):
        house.positions[:, 0] += STRIDE * number
    file = tmp_path_factory.mktemp("street") / "a.eagles"
    codec.save(
        file, [LatentGaussians(each.attributes, Decoder.identity(14)) for each in houses], Metadata(RING)
    )
    return file


def site_of(file, folder, *options):
    export.main(["--ckpt", str(file), "--out", str(folder), *options])
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_page_draws_from_a_part_of_its_bytes_and_sharpens(tab, tmp_path):
    gaussians = random_gaussians(34_000, 0)
    gaussians.log_scales.sub_(3)
    whole = exported(saved(tmp_path / "a.eagles", gaussians, RING)).read_bytes()
    go_on = threading.Event()
    with create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:

        def answer():
            with server.accept()[0] as connection:
                connection.recv(9999)
                head = f"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Length: {len(whole)}\r\n\r\n"
                connection.sendall(head.encode() + whole[: len(whole) // 4])
                go_on.wait(60)
                connection.sendall(whole[len(whole) // 4 :])

        server.settimeout(60)
        pool.submit(answer)
        tab.open(f"http://127.0.0.1:{server.getsockname()[1]}/{facing(0)}", SIZE, HURRIED, is_whole=False)
        tab.wait_for(f"{DRAWN} && {NOTICE}.includes('not arriving')")
        assert picture(tab).std() > 0.02
        assert likeness(tab, gaussians, facing(0)) < 30
        go_on.set()
        tab.wait_for(SETTLED)
    assert likeness(tab, gaussians, facing(0)) > 45
    assert not tab.evaluate(NOTICE)


def test_a_folder_fetches_what_is_near_and_tries_again(tab, street, tmp_path):
    gaussians, site, asked = eagles.load(street).gaussians, only(site_of(street, tmp_path)), []
    missing = {HOUSES - 1}

    def respond(path, query):
        asked.extend(chunk := [int(number) for number in re.findall(r"(\d+)\.bin", path)])
        return None if missing.intersection(chunk) else site(path, query)

    with serving(respond) as server:
        tab.open(
            f"http://127.0.0.1:{server.server_port}/?gaussians=4096{facing(0)}", SIZE
        )  # two houses' room
        tab.wait_for(SETTLED)
        assert asked == [0, 1]
        assert likeness(tab, gaussians, facing(0)) > 42
        tab.evaluate(f"location.hash = '{facing(HOUSES - 1)}'")
        tab.wait_for(f"{NOTICE}.includes('not arriving')")
        missing.clear()
        tab.wait_for(f"!{NOTICE} && {SETTLED}")
    assert set(asked[2:]) == {3, 4}
    assert likeness(tab, gaussians, facing(HOUSES - 1)) > 42
    assert "python -m http.server" in visit(tab, tmp_path / "index.html", SIZE)


@needs_node
def test_a_budget_goes_to_all_of_the_coarse_level_and_then_to_what_is_near_and_ahead():
    def level(number, side):  # of a square town 160 across, in cells of one texture row
        corners = [(x, z) for x in range(-80, 80, side) for z in range(-80, 80, side)]
        boxes = [[x, 0, z, x + side, 5, z + side] for x, z in corners]
        return [{"block": 0, "level": number, "count": 2048, "bounds": box} for box in boxes]

    chunks, axes = level(0, 80) + level(1, 10), torch.eye(3).tolist()
    camera = {"at": [5, 1, 5], "axes": axes, "width": 100, "height": 100, "focal": [100, 100]}
    script = f"""
        import {{ wantedChunks }} from "{Path(files("eagles.web") / "viewer/budget.js").as_uri()}";
        console.log([...wantedChunks({json.dumps(chunks)}, 16, {json.dumps(camera)}, 5, () => false)].join());
    """
    printed = subprocess.check_output(["node", "--input-type=module"], input=script, text=True)
    wanted = [chunks[int(index)] for index in printed.split(",")]
    assert [chunk["level"] for chunk in wanted].count(0) == 4 and len(wanted) == 16
    cells = [(chunk["bounds"][0], chunk["bounds"][2]) for chunk in wanted if chunk["level"]]
    assert cells[0] == (0, 0) and (0, 30) in cells and (0, -30) not in cells
    assert max(abs(x) + abs(z) for x, z in cells) <= 50


def test_a_folder_is_replaced_without_touching_what_else_it_holds(street, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert len(site_of(street, tmp_path)) == len(site_of(street, tmp_path)) == HOUSES + 2
    cropped = site_of(street, tmp_path, "--crop", "-9", "-9", "-9", "9", "9", "9")
    assert sorted(Path(name).name for name in cropped) == ["0.bin", "index.html", "notes.txt"]
    assert len(list(tmp_path.iterdir())) == 3
    (tmp_path / "index.html").write_text("mine too")
    with pytest.raises(SystemExit, match="--overwrite"):
        site_of(street, tmp_path)


def test_a_file_of_version_1_gives_a_page_with_the_same_gaussians(tmp_path):
    file = min((Path(__file__).parents[1] / "frozen/scenes-1").glob("*.eagles"))
    export.main(["--ckpt", str(file), "--out", str(tmp_path / "a.html")])
    (tmp_path / "a.eagles").write_bytes(embedded(tmp_path / "a.html"))
    shown, expected = (eagles.load(each).gaussians.attributes for each in (tmp_path / "a.eagles", file))
    assert codec.read_header(embedded(tmp_path / "a.html")).chunks
    assert torch.allclose(shown.sort(dim=0).values, expected.sort(dim=0).values, atol=1e-5)


def test_a_large_file_of_another_format_goes_in_as_blocks_that_do_not_overlap(street, tmp_path, monkeypatch):
    monkeypatch.setattr("eagles.web.embedding.BLOCK_ROWS", 700)
    houses = eagles.load(street).gaussians.attributes[:2000]
    export_splats(Splats(Gaussians(houses[torch.randperm(2000)])), tmp_path / "a.ply")
    monkeypatch.setattr("eagles.web.stage.find_cameras", lambda *_: (list(RING.values()), True))
    chunks = codec.read_header(embedded(exported(tmp_path / "a.ply"))).chunks
    assert [(chunk.count, round(chunk.bounds[0]), round(chunk.bounds[3])) for chunk in chunks] == [
        (500, STRIDE * house - 1, STRIDE * house + 1) for house in range(4)
    ]
