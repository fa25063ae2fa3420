"""Our encoder: rounds of gradient descent and of annealing on the lattice, steered to a budget.

One number, the price of a bit in squared error, decides which splats live, how finely each is stored and
the step of colour. It is raised when the file is too large, and lowered when there is room.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eagles.image.canvas import COLOUR, LENGTH, SIDE, SPLAT_FLOATS, THICKNESS, X, Y, draw_all, to_canvas
from eagles.image.coding import MAX_SPLATS, encode_codes, first_weights
from eagles.image.container import HEADER_BYTES, pack
from eagles.image.descent import descend
from eagles.image.lattice import CODE_INTEGERS, LAYERS, LEVELS, OPPONENT_FROM_RGB, SHAPE, colour_step, lattice
from eagles.image.search import anneal, tariff
from eagles.image.target import Target

ROUNDS, FEWEST_ROUNDS = 600, 20  # the first is for 2 KB of a 256x256 picture
GROWN, DESCENDED = 0.3, 0.7  # the shares of the run by which the file is full, and gradient descent ends
DESCENT_STEPS = 40  # a round
HEAT = 1.3  # bits
COLOUR_STEP = 3.1  # times the root of the price
LEAST_PRICE = 0.5  # below it, bits would go on errors smaller than a level of 255
LANDING_ROUNDS = 12
EMPTY_BYTES = HEADER_BYTES + 9
BITS_PER_SPLAT = 22  # roughly


@dataclass(frozen=True)
class Budget:
    max_bytes: int
    splats: int = MAX_SPLATS

    @property
    def expected_splats(self) -> float:
        return min(self.splats, 8 * (self.max_bytes - EMPTY_BYTES) / BITS_PER_SPLAT)

    def load(self, content: bytes, splats: int) -> float:
        """1 is full."""
        return max((len(content) - EMPTY_BYTES) / (self.max_bytes - EMPTY_BYTES), splats / self.splats)


def count_rounds(target: Target, budget: Budget, effort: float) -> int:
    """Fewer for a larger job, so that time grows far slower than it does."""
    work = max(math.prod(target.canvas_size) / 256**2, budget.expected_splats / 750, 1)
    return max(FEWEST_ROUNDS, round(effort * ROUNDS / work**0.6))


def fit(target: Target, budget: Budget, rounds: int, seed: int) -> Iterator[bytes]:
    """Yields the file after each round. Only the last is sure to be within the budget."""
    draft = Draft(target, budget, seed)
    load = 0.1
    draft.price = max(LEAST_PRICE, draft.error() / (load * BITS_PER_SPLAT * budget.expected_splats))
    for index in range(rounds - 1):
        progress = index / (rounds - 1)
        cooling = max(0, (progress - DESCENDED) / (1 - DESCENDED))
        if cooling < 0.3:
            draft.step_index = round(8 * math.log2(COLOUR_STEP * math.sqrt(draft.price)))
        if cooling == 0:
            draft.descend()
            draft.anneal(sweeps=2, heat=0.2 * HEAT)
        else:
            draft.anneal(sweeps=8, heat=HEAT * (1 - 0.9 * cooling))
        content = draft.file()
        wanted = min(1, 0.1 + 0.9 * (progress + 1 / rounds) / GROWN)
        load, last_load = budget.load(content, len(draft.codes)), load
        draft.steer(load / wanted, load / last_load if wanted == 1 and last_load else 1)
        yield content
    yield land(draft, budget)


def land(draft: "Draft", budget: Budget) -> bytes:
    """Hovers about the budget without heat, and takes the best file within it."""
    files = []
    for _ in range(LANDING_ROUNDS):
        draft.anneal(sweeps=2, heat=0.0)
        load = budget.load(draft.file(), len(draft.codes))
        draft.steer((load / 1.001) ** 3, 1)
        splats, codes = draft.splats, draft.codes
        while (load := budget.load(content := draft.file(), len(draft.codes))) > 1:
            draft.drop_weakest(math.ceil(len(draft.codes) * (1 - 1 / load) / 2))
        draft.redraw()
        files.append((len(draft.codes) != budget.splats, draft.error(), content))
        draft.splats, draft.codes = splats, codes
    return min(files)[-1]


class Draft:
    """The splats so far. The residual is what they leave of the picture, times each pixel's weight."""

    def __init__(self, target: Target, budget: Budget, seed: int) -> None:
        self.target, self.rng = target, np.random.default_rng(seed)
        self.births = max(100, round(2 * budget.expected_splats))
        difference = (target.pixels - target.background) @ OPPONENT_FROM_RGB.T
        self.wanted = to_canvas(difference * target.weights[..., None], target.weights)
        self.residual = to_canvas(difference * target.weights[..., None], target.weights)
        self.splats, self.codes = np.zeros((0, SPLAT_FLOATS)), np.zeros((0, CODE_INTEGERS), np.int64)
        self.weights, self.price, self.step_index = first_weights(), LEAST_PRICE, 0

    def steer(self, excess: float, growth: float) -> None:
        """The size lags the price, so its growth is resisted too."""
        change = np.clip(excess**0.6 * np.clip(growth, 0.9, 1.1), 0.6, 1.3)
        self.price = max(LEAST_PRICE, self.price * float(change))

    def redraw(self) -> None:
        self.residual[:] = self.wanted
        draw_all(self.residual, self.splats, -1.0, False)

    def block_errors(self) -> np.ndarray:
        squares = np.einsum("...cp,...cp->...p", self.residual[:, :, :3], self.residual[:, :, :3])
        return (squares / (self.residual[:, :, 3] + 1e-9)).sum(-1, np.float64)

    def error(self) -> float:
        return self.block_errors().sum()

    def descend(self) -> None:
        descend(self.wanted, self.residual, self.splats, DESCENT_STEPS, self.price)

    def anneal(self, sweeps: int, heat: float) -> None:
        """Puts every splat on the lattice, improves them, and tries new ones where the error is."""
        self.redraw()
        count, size = len(self.splats), self.target.canvas_size
        layers = np.bincount(lattice().shapes["layer"][self.codes[:, SHAPE]], minlength=LAYERS)
        fees = tariff(self.weights, layers, size, self.price, colour_step(self.step_index))
        # Large splats are slow to try, so they get fewer turns.
        turns = np.exp2(2 - self.splats[:, [LENGTH, THICKNESS]].mean(1)).clip(0, 1)
        newborn = self.newborn(turns)
        again = np.nonzero(self.rng.random((sweeps, count)) < turns)[1]
        visits = np.r_[np.arange(count), self.rng.permutation(np.r_[again, count + np.arange(len(newborn))])]

        splats, codes = np.vstack([self.splats, newborn]), np.pad(self.codes, ((0, len(newborn)), (0, 0)))
        state = self.rng.integers(2**63, size=1, dtype=np.uint64)
        anneal(self.residual, splats, codes, visits, lattice(), fees, size, heat * self.price, state)
        alive = np.flatnonzero(codes[:, LEVELS:].any(1))[:MAX_SPLATS]
        self.splats, self.codes = splats[alive], codes[alive]

    def newborn(self, turns: np.ndarray) -> np.ndarray:
        """Colourless splats in blocks drawn by their error, mostly shaped like those that live."""
        errors = self.block_errors() + 1e-9
        blocks = self.rng.choice(errors.size, self.births, p=errors.ravel() / errors.sum())
        splats = np.zeros((self.births, SPLAT_FLOATS))
        splats[:, [Y, X]] = SIDE * (
            np.transpose(np.divmod(blocks, errors.shape[1])) + self.rng.random((self.births, 2))
        )
        splats[:, [LENGTH, THICKNESS]] = self.rng.triangular(-1, 0, 5, (self.births, 2))
        if heirs := min(5 * len(turns), 9 * self.births // 10):
            parents = self.rng.choice(len(turns), heirs, p=turns / turns.sum())
            splats[:heirs, LENGTH:COLOUR] = self.splats[parents, LENGTH:COLOUR] - (0.3, 0.3, 0)
        return splats

    def drop_weakest(self, count: int) -> None:
        x, y = (self.splats[:, [X, Y]].clip(0, np.subtract(self.target.canvas_size, 1))).astype(int).T
        kept = ((self.codes[:, LEVELS:] ** 2).sum(1) * self.target.weights[y, x]).argsort(kind="stable")[
            count:
        ]
        self.splats, self.codes = self.splats[kept], self.codes[kept]

    def file(self) -> bytes:
        """Also learns what each choice costs."""
        target = self.target
        stream, self.weights = encode_codes(self.codes, target.canvas_size)
        return pack(
            "gradient", target.size, target.canvas_size, target.background, bytes([self.step_index]) + stream
        )
