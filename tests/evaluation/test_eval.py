import base64
import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
from PIL import Image

import eagles
from eagles import codec, export, train
from eagles.demo import write_demo
from eagles.eval import main
from eagles.formats import export_splats
from eagles.model.gaussians import Metadata, Splats
from eagles.runs.folder import RunFolder


@pytest.fixture
def evaluate(capsys):
    """Runs the command and returns its JSON, with what it said on stderr under `said`."""

    def evaluate(*arguments, lpips="--no-lpips"):
        capsys.readouterr()
        main([*map(str, arguments), lpips, "--format", "json"])
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"said": printed.err}

    return evaluate


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_scores_agree_with_training_and_are_kept(run, evaluate, random_vgg):
    trained = metrics(run)
    (row,) = evaluate(lpips=f"--vgg={random_vgg.parent}")["runs"]
    assert (row["run"], row["mb"]) == ("a", (run / "scene.eagles").stat().st_size / 1e6)
    for name in ("psnr", "ssim", "gaussians", "train_seconds"):
        assert row[name] == pytest.approx(trained[name], rel=1e-6)
    assert row["lpips"] == metrics(run)["lpips"] > 0
    assert list(metrics(run)["evaluation"]["views"]) == ["000.png", "004.png", "008.png"]

    again = "import sys, eagles.eval; eagles.eval.main(['--format=json']); assert 'torch' not in sys.modules"
    assert json.loads(subprocess.check_output([sys.executable, "-c", again]))["runs"] == [row]


def test_measuring_again_keeps_an_lpips_that_is_not_taken_again(run, evaluate, random_vgg):
    before = evaluate(lpips=f"--vgg={random_vgg}")["mean"]["lpips"]
    assert evaluate("--again")["mean"]["lpips"] == metrics(run)["lpips"] == before


def test_a_changed_file_is_scored_again(run, evaluate):
    before = evaluate()["mean"]
    [model], metadata = codec.load_latents(run / "scene.eagles")
    darker = replace(
        model.decoder, bias=model.decoder.bias.index_fill(0, model.latents.new_tensor([11]).long(), -9)
    )
    codec.save(run / "scene.eagles", replace(model, decoder=darker), metadata)
    after = evaluate()["mean"]
    assert after["mb"] == before["mb"]
    assert after["psnr"] < before["psnr"] - 1


def test_without_weights_the_rest_prints_and_lpips_comes_later(run, evaluate, random_vgg, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    result = evaluate(lpips="--lpips")
    assert result["mean"]["psnr"] > 10
    assert result["mean"]["lpips"] is None
    assert "Hugging Face" in result["said"]
    assert evaluate(lpips=f"--vgg={random_vgg}")["mean"]["lpips"] > 0


def test_unfinished_and_damaged_runs_are_listed(run, evaluate):
    (shutil.copytree(run, run.parent / "more/unfinished") / "scene.eagles").unlink()
    (shutil.copytree(run, run.parent / "damaged") / "scene.eagles").write_bytes(b"EAGLES")
    (shutil.copytree(run, run.parent / "no metrics") / "metrics.json").write_text("{")
    result = evaluate()
    rows = {row["run"]: row for row in result["runs"]}
    assert list(rows) == ["a", "damaged", "more/unfinished", "no metrics"]
    assert "--resume" in rows["more/unfinished"]["problem"]
    assert "damaged" in result["said"]
    assert rows["no metrics"]["psnr"] == rows["a"]["psnr"]
    assert (result["mean"]["runs"], result["mean"]["train_seconds"]) == (2, None)
    with pytest.raises(SystemExit, match="damaged could not be scored"):
        evaluate("runs/a", "runs/damaged")


def test_moved_photos(run, evaluate, random_vgg):
    trained = metrics(run)
    Path("scene").rename("moved")
    result = evaluate(lpips=f"--vgg={random_vgg}")
    assert (result["mean"]["psnr"], result["mean"]["lpips"]) == (trained["psnr"], None)
    assert "--data" in result["said"]
    assert metrics(run) == trained
    found = evaluate("--data", "moved", lpips=f"--vgg={random_vgg}")
    assert found["mean"]["lpips"] > 0
    assert evaluate()["mean"] == found["mean"]


def test_other_photos_never_replace_a_runs_own_scores(run, evaluate):
    own = evaluate()["mean"]["psnr"]
    Image.new("RGB", (64, 48)).save(shutil.copytree(Path("scene"), Path("other")) / "images/004.png")
    assert evaluate("--data", "other")["mean"]["psnr"] < own - 1
    assert evaluate()["mean"]["psnr"] == metrics(run)["psnr"] == own


def test_the_held_out_photos_stay_the_same_when_the_scene_changes(run, evaluate):
    shutil.rmtree("scene/sparse")
    transforms = json.loads(Path("scene/transforms.json").read_text())
    del transforms["frames"][1]
    Path("scene/transforms.json").write_text(json.dumps(transforms))
    trained = metrics(run)["psnr"]
    assert evaluate()["mean"]["psnr"] == pytest.approx(trained)
    Path("scene/images/004.png").unlink()
    with pytest.raises(SystemExit, match=r"lacks 1 .* 004\.png"):
        evaluate("--again")


def test_training_photos_are_never_scored(run, evaluate, capsys):
    shutil.rmtree(run)
    train.main(["--data", "scene", "--out", str(run), "--steps", "5", "--holdout", "0"])
    capsys.readouterr()
    assert evaluate(shutil.copy(run / "scene.eagles", "a.eagles"), "--data", "scene")["mean"]["psnr"] is None
    result = evaluate()
    assert result["mean"]["psnr"] is None
    assert result["mean"]["fps"] > 0
    assert "no held-out photos" in result["said"]
    with pytest.raises(SystemExit, match="trained with --holdout 0"):
        evaluate("--holdout", "4", "--again")


def test_a_read_only_run_is_scored(run, evaluate, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(RunFolder, "write_metrics", refuse)
    result = evaluate()
    assert result["mean"]["psnr"] > 10
    assert "not kept" in result["said"]


def test_files_score_as_their_run_does(run, evaluate):
    export.main(["--ckpt", str(run), "--out", "a.ply"])
    shutil.copy(run / "scene.eagles", "a.eagles")
    recentred = eagles.load(run).gaussians
    recentred.positions[:, 1] -= 7
    export_splats(Splats(recentred, Metadata(origin=(0.0, 7.0, 0.0))), "b.ply")
    for arguments in (["a.ply", "--holdout", "4"], ["b.ply", "--holdout", "4"], ["a.eagles"]):
        assert evaluate(*arguments, "--data", "scene")["mean"]["psnr"] == pytest.approx(
            metrics(run)["psnr"], abs=0.001
        )
    with pytest.raises(SystemExit, match="--data"):
        evaluate("a.ply")


@pytest.mark.parametrize("size", [(64, 48), (48, 64)])
def test_a_file_is_scored_at_the_width_that_it_was_trained_at(run, evaluate, size):
    write_demo(Path("scene"), photos=10, size=size, points=500)
    train.main(["--data", "scene", "--out", "narrow", "--steps", "5", "--max-width", "32"])
    copied = evaluate(shutil.copy("narrow/scene.eagles", "a.eagles"), "--data", "scene")
    assert copied["mean"]["psnr"] == pytest.approx(metrics(Path("narrow"))["psnr"], abs=0.001)


def test_a_file_that_was_moved_is_pointed_out(run, evaluate):
    moved = eagles.load(run).gaussians
    moved.positions[:, 1] -= 700
    export_splats(Splats(moved), "a.ply")
    assert "does not look like scene" in evaluate("a.ply", "--data", "scene")["said"]


def test_no_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="there is no run at runs"):
        main([])


def test_report_is_self_contained_and_shows_the_worst_view_first(run, evaluate):
    run = run.rename(run.with_name("a&amp;'b"))
    evaluate("--report", "out/report.html")
    page = Path("out/report.html").read_text()
    assert "a&amp;'b" not in page
    assert "<td>a&amp;amp;&#39;b</td>" in page
    assert "http:" not in page
    assert page.count("<circle") == 1
    views = metrics(run)["evaluation"]["views"]
    assert re.findall(r"<figcaption>(\S+):", page) == sorted(views, key=lambda name: views[name]["psnr"])
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    assert picture.size == (3 * 64, 48)


def test_kept_scores_follow_what_the_photos_hold(run, evaluate, random_vgg):
    before = evaluate(lpips=f"--vgg={random_vgg}")["mean"]
    photo = Path("scene/images/004.png")
    Image.open(photo).save(photo, compress_level=0)
    assert evaluate()["mean"] == before
    status = photo.stat()
    Image.new("RGB", (64, 48)).save(photo, compress_level=0)
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = evaluate()["mean"]
    assert (after["psnr"] < before["psnr"] - 1, after["lpips"]) == (True, None)


def test_another_scene_does_not_stand_in_for_photos_that_are_gone(run, evaluate):
    own = evaluate()["mean"]["psnr"]
    Image.new("RGB", (64, 48)).save(Path("scene").rename("other") / "images/004.png")
    assert evaluate("--data", "other")["mean"]["psnr"] < own - 1
    assert metrics(run)["psnr"] == own


@pytest.mark.parametrize("ending", ["ply", "compressed.ply", "sog"])
def test_an_export_is_scored_on_its_runs_photos_at_its_runs_size(run, evaluate, ending):
    train.main(["--data", "scene", "--out", "narrow", "--steps", "5", "--max-width", "32", "--holdout", "3"])
    export.main(["--ckpt", "narrow", "--out", f"a.{ending}"])
    result = evaluate("narrow", f"a.{ending}", "--data", "scene")
    assert [row["psnr"] for row in result["runs"]] == pytest.approx([result["mean"]["psnr"]] * 2, abs=0.05)
    assert "may have been trained" not in result["said"]
    assert "may have been trained" in evaluate(f"a.{ending}", "--data", "scene", "--holdout", "4")["said"]


def test_unlike_scores_of_one_scene_are_set_apart(run, evaluate):
    shutil.copytree("scene", "copy")
    train.main(["--data", "copy", "--out", "runs/b", "--steps", "5", "--max-width", "32", "--holdout", "4"])
    result = evaluate()
    assert [row["photo_set"] for row in result["runs"]] == [
        "set 1: 3 photos, 64x48",
        "set 2: 3 photos, 32x24",
    ]
    assert (result["mean"]["psnr"], "unlike photos" in result["said"]) == (None, True)
    kept = metrics(run)
    assert evaluate("--max-width", "32")["mean"]["psnr"] > 0
    assert metrics(run) == kept

    export.main(["--ckpt", str(run), "--out", "a.spz"])
    result = evaluate(run, "a.spz", "--data", "scene")
    assert (result["mean"]["psnr"], result["runs"][1]["may_be_trained_on"]) == (None, True)
    assert evaluate(run, "a.spz", "--data", "scene", "--holdout", "4")["mean"]["psnr"] > 0


def test_other_scenes_share_a_mean_whatever_their_photos_are_called(run, evaluate):
    for photo in shutil.copytree(Path("scene"), Path("other")).glob("images/*"):
        Image.open(photo).point(lambda level: 255 - level).save(photo)
    train.main(["--data", "other", "--out", "runs/b", "--steps", "5", "--max-width", "32"])
    assert evaluate()["mean"]["psnr"] > 0
