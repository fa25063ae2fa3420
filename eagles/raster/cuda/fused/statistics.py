"""Adding what a step learned of each Gaussian to its statistics."""

import triton
import triton.language as tl
from torch import Tensor

from eagles.raster.contract import Statistic
from eagles.raster.cuda.fused.common import expect_shape, finite, launch, own_indices
from eagles.raster.cuda.splatting import Gradients, Viewpoint

BLOCK = 128
COLUMNS = tl.constexpr(len(Statistic))
VIEWS = tl.constexpr(Statistic.VIEWS.value)
GRADIENT = tl.constexpr(Statistic.GRADIENT.value)
ABSOLUTE_GRADIENT = tl.constexpr(Statistic.ABSOLUTE_GRADIENT.value)
INFLUENCE = tl.constexpr(Statistic.INFLUENCE.value)
EFFECT = tl.constexpr(Statistic.EFFECT.value)


def tally(statistics: Tensor, radii: Tensor, gradients: Gradients, viewpoint: Viewpoint) -> None:
    count = radii.shape[1]
    expect_shape((count, len(Statistic)), statistics)
    launch(
        _tally,
        triton.cdiv(count, BLOCK),
        statistics,
        radii,
        gradients.activated.colours,
        gradients.centres,
        gradients.absolute_centres,
        count,
        float(viewpoint.width),
        float(viewpoint.height),
        BLOCK,
    )


@triton.jit(do_not_specialize=["count"])
def _tally(
    statistics: tl.tensor,
    radii: tl.tensor,
    d_colours: tl.tensor,
    d_centres: tl.tensor,
    absolute_d_centres: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    block: tl.constexpr,
) -> None:
    rows = own_indices(block)
    across = tl.load(radii + 2 * rows, mask=rows < count, other=0)
    down = tl.load(radii + 2 * rows + 1, mask=rows < count, other=0)
    seen = (across > 0) & (down > 0)
    absolute = _length(absolute_d_centres + 2 * rows, width, height, seen)

    entries = statistics + COLUMNS * rows
    _add(entries + VIEWS, seen.to(tl.float32), seen)
    _add(entries + GRADIENT, _length(d_centres + 2 * rows, width, height, seen), seen)
    _add(entries + ABSOLUTE_GRADIENT, absolute, seen)
    _add(entries + INFLUENCE, tl.load(d_colours + 4 * rows + 3, mask=seen), seen)
    _add(entries + EFFECT, absolute * absolute, seen)


@triton.jit
def _length(pairs: tl.tensor, width: tl.tensor, height: tl.tensor, mask: tl.tensor) -> tl.tensor:
    across = tl.load(pairs, mask=mask) * width
    down = tl.load(pairs + 1, mask=mask) * height
    return 0.5 * tl.sqrt(across * across + down * down)


@triton.jit
def _add(entries: tl.tensor, amounts: tl.tensor, mask: tl.tensor) -> None:
    tl.store(entries, tl.load(entries, mask=mask) + finite(amounts), mask=mask)
