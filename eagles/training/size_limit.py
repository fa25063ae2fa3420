"""Landing the file just under `max_mb`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from eagles import codec
from eagles.codec.header import pack_metadata
from eagles.errors import EaglesError
from eagles.model.gaussians import POSITION, Metadata
from eagles.training.coding import FloatCoding, FullCoding
from eagles.training.density import highest
from eagles.training.extensions import Strategy
from eagles.training.state import State
from eagles.training.steps import snap

CHECKS = 12  # of the size, while latents are rounded
REAL_CHECKS = 1, 10  # these encode the file; the others follow its entropy, which is much quicker
AIM = 0.995  # of the limit
HEADROOM = 0.15  # above the aim at first, since the penalty goes on shrinking the file
STEERING = 3.0  # the penalty is multiplied by the excess to this power
GAIN_RANGE = 0.02, 4.0
DECODER_BYTES = 10_000  # with the predictors, generously
SAMPLED_ROWS, POSITION_BITS, LARGEST = 30_000, 18, 63  # for the entropy


def check_size_limit(max_mb: float | None, metadata: Metadata) -> None:
    """Fails before any training if even the parts that every file has do not fit."""
    if (max_mb or math.inf) * 1e6 < (least := len(pack_metadata(metadata)) + DECODER_BYTES):
        raise _too_small(least)


@dataclass(eq=False)
class SizeLimit(Strategy):
    """Steers the rate penalty by the size, and drops the least important Gaussians if need be."""

    coding: FloatCoding
    size_per_entropy: float = 1.0  # as last measured

    @property
    def limit(self) -> float:  # bytes
        return (self.coding.recipe.max_mb or math.inf) * 1e6

    def after_step(self, state: State) -> None:
        coding, steps = self.coding, self.coding.recipe.steps
        if self.limit == math.inf:
            return
        if state.step == steps:
            if not state.stride:  # blocks are joined first
                drop_to_limit([state], self.limit)
        elif isinstance(coding, FullCoding) and coding.rounded_share(state) > 0:
            interval = math.ceil((steps - coding.last_float_step) / CHECKS)
            check, since = divmod(state.step - coding.last_float_step, interval)
            if not since:
                self._steer(state, coding, check in REAL_CHECKS)

    def _steer(self, state: State, coding: FullCoding, is_real: bool) -> None:
        snap(state)
        entropy, done = _entropy(state), coding.rounded_share(state)
        if is_real:
            self.size_per_entropy = (
                len(encoded(state)) - (bare_size(state) if state.stride else 0)
            ) / entropy
        excess = entropy * self.size_per_entropy / (self.limit * AIM * (1 + HEADROOM * (1 - done) ** 3))
        gain = coding.penalty_gain * min(max(excess**STEERING, 0.5), 1.5)
        coding.penalty_gain = min(max(gain, GAIN_RANGE[0]), GAIN_RANGE[1])
        if excess > 1:  # a growing part of it, while the others still have time to close the holes
            state.edit_rows(highest(state.importance, int(len(state) / excess**done)))


def drop_to_limit(states: Sequence[State], limit: float) -> None:
    """Drops the least important Gaussians of a file's blocks."""
    while (size := len(encoded(*states))) > limit:
        if all(len(state) == 1 for state in states):
            raise _too_small(size)
        for state in states:
            state.edit_rows(highest(state.importance, max(1, int(len(state) * limit / size * 0.999))))


def encoded(*states: State) -> bytes:
    return codec.encode([state.model() for state in states], states[0].metadata)


def bare_size(state: State) -> int:
    """What its file takes however few the Gaussians. Blocks share that, so it is outside their limits."""
    return len(encoded(state.with_rows(torch.arange(1, device=state.device))))


def _entropy(state: State) -> float:  # bytes
    """What the latents would take if each were coded on its own."""
    sample = state.latents[:: len(state) // SAMPLED_ROWS + 1, POSITION.stop :].nan_to_num()
    symbols, kinds = sample.round().clamp(-LARGEST, LARGEST).long() + LARGEST, 2 * LARGEST + 1
    symbols += kinds * torch.arange(symbols.shape[1], device=symbols.device)
    shares = symbols.flatten().bincount() / len(sample)
    return len(state) * (POSITION_BITS + float(torch.special.entr(shares).sum()) / math.log(2)) / 8


def _too_small(least: int) -> EaglesError:
    return EaglesError(f"no file of this scene is that small; raise --max-mb to {(least // 1000 + 1) / 1000}")
