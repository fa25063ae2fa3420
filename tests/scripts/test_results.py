import csv
import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from eagles.demo import write_demo
from eagles.evaluation.tables import COLUMNS, Row
from scripts.results.__main__ import main
from scripts.results.panels import APPROXIMATE, panels_of
from scripts.results.plot import our_curves, write_plot
from scripts.results.published import published
from scripts.results.runs import Capture, Run
from scripts.results.tables import page

SHORT = ["--steps", "40", "--device", "cpu", "--no-lpips"]


def tables_in(text):
    """{heading: {run: {column: cell}}}, as a Markdown reader sees them."""
    tokens, tables = MarkdownIt().enable("table").parse(text), {}
    for before, token in pairwise(tokens):
        content = "".join(child.content for child in token.children or [] if child.type == "text")
        if before.type == "heading_open":
            lines = tables[content] = []
        elif token.type == "tr_open":
            lines.append([])
        elif before.type in ("th_open", "td_open"):
            lines[-1].append(content)
    return {
        heading: {line[0]: dict(zip(lines[0], line)) for line in lines[1:]}
        for heading, lines in tables.items()
        if lines
    }


def test_downloads_trains_resumes_and_tabulates(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_demo(Path("packed/tandt/truck"), photos=9, size=(64, 48), points=400)
    server.files["tandt_db.zip"] = Path(shutil.make_archive("all", "zip", "packed")).read_bytes()
    Path("flat.toml").write_text('base = "quick"\nramp = false\n')
    command = ["--datasets", "truck", "--mirror", server.url, "--presets", "quick", "flat.toml@0.05", *SHORT]
    main([*command, "--baseline", "quick"])

    out, heading = Path("runs/results"), "truck, 9 photos of 64 x 48"
    folders = {"quick": out / "truck/quick-40-steps", "flat@0.05": out / "truck/flat@0.05-40-steps"}
    table = tables_in((out / "results.md").read_text())[heading]
    psnr = {name: json.loads((run / "metrics.json").read_text())["psnr"] for name, run in folders.items()}
    assert {name: row["PSNR"] for name, row in table.items()} == {k: f"{v:.2f}" for k, v in psnr.items()}
    assert float(table["flat@0.05"]["PSNR change"]) == round(psnr["flat@0.05"] - psnr["quick"], 2)
    assert (folders["flat@0.05"] / "scene.eagles").stat().st_size <= 50_000
    assert "until = 0.0" in (folders["flat@0.05"] / "config.toml").read_text()
    sheet = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [float(line["psnr"]) for line in sheet[:2]] == list(psnr.values())
    assert Image.open(out / "results.png").width > 500

    finished, lost = (run / "scene.eagles" for run in folders.values())
    written, content = finished.stat().st_mtime_ns, lost.read_bytes()
    lost.unlink()
    main(command)
    assert (finished.stat().st_mtime_ns, lost.read_bytes(), server.starts) == (written, content, [0])

    Path("flat.toml").write_text('base = "quick"\nramp = false\nssim_weight = 0.5\n')
    with pytest.raises(SystemExit, match="started with ssim_weight"):
        main(command)

    # As they come back from another machine: three files, and no photos.
    Path("back").mkdir()
    for file in "scene.eagles", "config.toml", "metrics.json":
        shutil.copy(folders["quick"] / file, "back")
    shutil.rmtree("runs")
    Path("broken").mkdir()
    shutil.copy("back/config.toml", "broken")
    with pytest.raises(SystemExit, match="broken did not finish"):
        main(["--runs", "back", "broken", "--out", "told", "--no-lpips"])
    assert tables_in(Path("told/results.md").read_text())[heading]["quick"]["PSNR"] == table["quick"]["PSNR"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "nothing to do"),
        (["--scenes", "nowhere"], "no scene at nowhere"),
        (["--datasets", "lorry"], r"choose from mipnerf360 \(bicycle"),
        (["--scenes", "a/x", "--presets", "quick", "slow"], "no preset 'slow'"),
        (["--scenes", "a/x", "--presets", "quick@big"], "cannot read the sizes"),
        (["--scenes", "a/x", "--presets", "quick@0"], "max_mb"),
        (["--scenes", "a/x", "b/x"], "would share"),
    ],
)
def test_mistakes_are_found_before_any_work(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("a/x").mkdir(parents=True)
    Path("b/x").mkdir(parents=True)
    with pytest.raises(SystemExit, match=cause):
        main(arguments)
    assert not Path("runs").exists()


def run_of(capture, psnr, label="default", data=None, settings="", folder="a"):
    figures = dict.fromkeys(COLUMNS) | {"psnr": psnr, "mb": psnr / 10}
    row = Row(label, Path(folder), figures)
    data = Path(data or f"/data/tandt/{capture.name}")
    return Run(capture, data, label.split("@")[0], label, label + settings, 100, "cuda", row)


TRUCK, TRAIN = Capture("truck", 251, 979, 546, 8), Capture("train", 301, 980, 545, 8)


def test_a_data_set_has_a_mean_only_of_settings_run_on_all_of_it():
    runs = [run_of(TRUCK, 26), run_of(TRAIN, 22), run_of(TRUCK, 24, "quick")]
    runs += [run_of(TRUCK, 27, "best"), run_of(TRAIN, 23, "best", settings="fewer steps")]
    text = page(panels_of(runs), None, "plot.png")
    truck, _, mean = tables_in(text).values()
    assert truck["KISS-GS 128k, as published"]["PSNR"] == "25.55"
    assert truck["EAGLES, as published"]["SSIM"] == "-"
    assert [name for name in mean if "published" not in name] == ["default"]
    assert (mean["default"]["PSNR"], mean["EAGLES, as published"]["MB"]) == ("24.00", "29.00")
    assert APPROXIMATE not in text
    assert "fraunhoferhhi/KISS-GS" in text
    assert len(panels_of(runs[:1])) == 1


@pytest.mark.parametrize(
    ("capture", "data", "is_shown"),
    [
        (Capture("truck", 251, 980, 546, 8), None, True),
        (TRUCK, "/mine/truck", True),
        (Capture("truck", 251, 490, 273, 8), None, False),
        (Capture("truck", 120, 979, 546, 8), None, False),
        (Capture("truck", 251, 979, 546, 4), None, False),
    ],
)
def test_other_copies_of_a_scene_are_compared_with_caution_or_not_at_all(capture, data, is_shown):
    (panel,) = panels_of([run_of(capture, 25, data=data)])
    assert bool(panel.published) == (APPROXIMATE in panel.notes) == is_shown


def test_sizes_of_one_preset_make_one_curve_and_namesakes_do_not():
    runs = [run_of(TRUCK, 26, "best@2"), run_of(TRUCK, 25, "best@1")]
    runs += [run_of(TRUCK, 24, folder="old/run"), run_of(TRUCK, 23, folder="new/run")]
    assert our_curves(*panels_of(runs)) == {
        "best": [(2.5, 25), (2.6, 26)],
        "default (old/run)": [(2.4, 24)],
        "default (new/run)": [(2.3, 23)],
    }


def test_names_stay_text(tmp_path):
    name = r"a|b <i>*c* $\bad{$"
    panels = panels_of([run_of(Capture(name, 9, 64, 48, 8), 20, name)])
    assert list(tables_in(page(panels, None, "plot.png"))[f"{name}, 9 photos of 64 x 48"]) == [name]
    write_plot(panels, tmp_path / "plot.png")


def test_published_means_agree_with_published_scenes():
    dataset = published().datasets["tandt"]
    scenes = [{(r.method, r.variant): r for r in scene.results} for scene in dataset.scenes.values()]
    means = [mean for mean in dataset.results if mean.method != "gsplat"]
    for mean in means:
        one, other = (scene[mean.method, mean.variant] for scene in scenes)
        assert (one.psnr + other.psnr) / 2 == pytest.approx(mean.psnr, abs=0.011)
        assert mean.method == "3DGS" or (one.mb + other.mb) / 2 == pytest.approx(mean.mb, rel=0.02)
        assert mean.method in published().sources
    assert len(means) == 9
