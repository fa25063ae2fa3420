"""Landing the file just under `max_mb`."""

import math
from dataclasses import dataclass

from eagles import codec
from eagles.codec.header import pack_staging
from eagles.errors import EaglesError
from eagles.model.gaussians import Staging
from eagles.training.coding import FloatCoding, FullCoding
from eagles.training.density import highest, usefulness
from eagles.training.state import State

CHECKS = 12  # of the real size, while latents are rounded
AIM = 0.995  # of the limit
HEADROOM = 0.15  # above the aim at first, since the penalty goes on shrinking the file
STEERING = 3.0  # the penalty is multiplied by the excess to this power
GAIN_RANGE = 0.02, 4.0
DECODER_BYTES = 12_000  # with the predictors, generously


@dataclass(frozen=True)
class SizeLimit:
    """Steers the rate penalty by the real size, and drops the least useful Gaussians if need be."""

    coding: FloatCoding
    staging: Staging

    @property
    def limit(self) -> float:  # bytes
        return (self.coding.recipe.max_mb or math.inf) * 1e6

    def check_room(self) -> None:
        """Fails before any training if even the parts that every file has do not fit."""
        if self.limit < (least := len(pack_staging(self.staging)) + DECODER_BYTES):
            raise _too_small(least)

    def after_step(self, state: State) -> None:
        coding, steps = self.coding, self.coding.recipe.steps
        if self.limit == math.inf:
            return
        if state.step == steps:
            self._drop_to(state, self.limit)
        elif isinstance(coding, FullCoding) and coding.rounded_share(state) > 0:
            interval = math.ceil((steps - coding.last_float_step) / CHECKS)
            if (state.step - coding.last_float_step) % interval == 0:
                self._steer(state, coding.rounded_share(state))

    def _steer(self, state: State, done: float) -> None:
        aim = self.limit * AIM * (1 + HEADROOM * (1 - done) ** 3)
        excess = self._size(state) / aim
        gain = state.penalty_gain * min(max(excess**STEERING, 0.5), 1.5)
        state.penalty_gain = min(max(gain, GAIN_RANGE[0]), GAIN_RANGE[1])
        if excess > 1:  # a growing part of it, while the others still have time to close the holes
            state.edit_rows(highest(usefulness(state), int(len(state) / excess**done)))

    def _drop_to(self, state: State, limit: float) -> None:
        while (size := self._size(state)) > limit:
            if len(state) == 1:
                raise _too_small(size)
            state.edit_rows(highest(usefulness(state), max(1, int(len(state) * limit / size * 0.999))))

    def _size(self, state: State) -> int:
        return len(codec.encode(state.model(), self.staging))


def _too_small(least: int) -> EaglesError:
    return EaglesError(f"no file of this scene is that small; raise --max-mb to {(least // 1000 + 1) / 1000}")
