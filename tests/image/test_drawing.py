import numpy as np
import pytest

from eagles.errors import EaglesError
from eagles.image import descent, painting
from eagles.image.canvas import ellipse_of, to_canvas
from eagles.image.painting import Painting
from tests.image import oracle

CANVAS, BACKGROUND = (45, 30), np.array([90.0, 20.0, 60.0])


@pytest.mark.parametrize("covers", [False, True])
@pytest.mark.parametrize("size", [CANVAS, (135, 90), (50, 171)])
def test_drawing_matches_the_formula_at_any_size(covers, size, monkeypatch):
    monkeypatch.setattr(painting, "STRIP_PIXELS", 1500)
    splats = oracle.random_splats(40, CANVAS)
    expected = oracle.draw(splats, BACKGROUND, CANVAS, size, covers).clip(0, 255)
    drawn = Painting(CANVAS, CANVAS, BACKGROUND, splats, covers).render(size)
    assert np.abs(drawn - expected).max() < 0.51


def test_a_thin_splat_keeps_its_ink_in_a_thumbnail():
    line = Painting((64, 64), (64, 64), np.zeros(3), np.array([[32, 32, 3, -1, 0, 250, 250, 250.0]]), False)
    assert line.render((8, 8)).mean() == pytest.approx(line.render().mean(), rel=0.3)


def test_a_drawing_that_would_take_hours_is_refused():
    huge = Painting((9000, 9000), (4, 4), BACKGROUND, np.tile([2, 2, 6, 6, 0, 1, 1, 1.0], (9000, 1)), False)
    with pytest.raises(EaglesError, match="--size"):
        huge.render()


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(1)
    target, weights = rng.uniform(0, 255, (30, 45, 3)), rng.uniform(0.1, 2, (30, 45))
    splats = oracle.random_splats(5, CANVAS, seed=2)
    canvas, residual = (to_canvas(target * weights[..., None], weights) for _ in range(2))
    pulls = np.empty((3, 5, 8), np.float32)
    descent._pull_band(3, canvas, residual, splats, np.array([ellipse_of(row) for row in splats]), pulls)

    def error(splats):
        return (weights[..., None] * (target - oracle.draw(splats, 0, CANVAS)) ** 2).sum()

    for index, (_, _, log_length, log_thickness, angle, *_) in enumerate(splats):
        cosine, sine = np.cos(np.pi * angle), np.sin(np.pi * angle)
        length, thickness = 2**log_length, 2**log_thickness
        moves = np.diag(
            [
                0,
                0,
                1 / np.log(2),
                1 / np.log(2),
                1 / (length / thickness - thickness / length) / np.pi,
                1,
                1,
                1,
            ]
        )
        moves[:2, :2] = [[length * cosine, length * sine], [-thickness * sine, thickness * cosine]]
        nudges = 1e-6 * moves[:, None] * (np.arange(5) == index)[:, None]
        expected = [(error(splats - nudge) - error(splats + nudge)) / 4e-6 for nudge in nudges]
        assert pulls.sum(0)[index] == pytest.approx(expected, rel=2e-3, abs=2)
