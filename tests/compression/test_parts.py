"""`compress` on a scene that is too large to tune at once."""

import gc

import pytest

import eagles
from eagles import codec
from eagles.compression import parts
from eagles.model.gaussians import Metadata, Splats
from eagles.training.state import State
from tests.compression.test_compress import compress, likeness, small_pictures
from tests.formats.samples import random_gaussians

__all__ = ["compress", "small_pictures"]


def states():
    return sum(type(each) is State for each in gc.get_objects())


@pytest.mark.parametrize("max_mb", [None, 0.035])
def test_parts_become_blocks_that_look_like_the_whole(compress, tmp_path, monkeypatch, max_mb):
    monkeypatch.setattr(parts, "MOST_ON_A_CPU", 1500)
    original, limit = random_gaussians(3000, 0), ["--max-mb", max_mb] if max_mb else []
    earlier = states()
    result, size = compress(Splats(original, Metadata(origin=(4e6, -2.5, 7.0))), *limit, steps=30)
    assert states() <= earlier
    assert len(codec.load_latents(tmp_path / "new/out.eagles")[0]) == 2
    assert result.staging.origin == (4e6, -2.5, 7.0)
    assert 0.8 * max_mb < size / 1e6 <= max_mb if max_mb else likeness(result.gaussians, original) > 34


def test_photos_improve_each_part_behind_the_others(compress, trained, monkeypatch):
    scene, original = eagles.load_scene(trained / "scene", holdout=4), eagles.load(trained / "run").gaussians
    monkeypatch.setattr(parts, "MOST_ON_A_CPU", len(original) // 2 + 1)
    result, _ = compress(Splats(original), "--data", trained / "scene", "--holdout", 4, steps=150)
    before, after = (
        eagles.score_views(each, scene.training_views)["psnr"] for each in (original, result.gaussians)
    )
    assert after > before
    assert list(result.staging.cameras) == [view.name for view in scene.held_out_views]
