"""What blocks exchange between rounds: the Gaussians that another's photos show, and its changes to them."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from eagles.model.gaussians import POSITION
from eagles.raster.contract import Statistic
from eagles.training.extensions import Strategy
from eagles.training.state import State
from eagles.training.steps import snap

RUN = 16  # rows, which are neighbours in space; they are lent together, so that a loan can grow
USE = slice(Statistic.INFLUENCE, Statistic.IMPORTANCE + 1)

Tensors = dict[str, Tensor]


class Borrowing(Strategy):
    """Has a block's steps draw and move other blocks' Gaussians too. No other strategy sees those."""

    per_gaussian = "origins", "influence", "use_elsewhere", "moves"

    def __init__(self) -> None:
        self.origins = torch.empty(0)  # [N] the row that each descends from, as it was lent
        self.influence = torch.empty(0)  # [N] in this round
        self.use_elsewhere = torch.empty(0)  # [N, 2] what a step adds to `USE`, going by the last round
        self.moves = torch.empty(0)  # [N, D] of the latents in this round, by steps and not by edits
        self.is_moving = False  # if so, `moves` is still short of the latents as they now are
        self.borrowed: Tensors = {}  # as the state's four tables
        self._tables: Tensors = {}
        self._beside: tuple[Tensor, ...] = ()

    def load_state_dict(self, saved: dict, device: torch.device) -> None:
        vars(self).update(saved)

    def drawn(self, state: State) -> State:
        """With the borrowed rows after the state's own, whose tables become views of the longer ones."""
        if list(map(id, state.tables())) != list(map(id, self._beside)):
            count = len(state)
            for name, rows in self.borrowed.items():
                self._tables[name] = table = torch.cat([getattr(state, name), rows])
                self.borrowed[name] = table[count:]
                if name == "statistics":  # a step's own, until `after_step`
                    table[:count] = 0
                else:
                    setattr(state, name, table[:count])
            self._beside = state.tables()
        if not self.is_moving:
            self.moves, self.is_moving = self.moves - state.latents, True
        state.model()  # so that the copy shares a fixed decoder
        return replace(state, **self._tables)  # type: ignore[arg-type]

    def after_step(self, state: State) -> None:
        added = self._tables["statistics"][: len(state)]
        self.influence += added[:, Statistic.INFLUENCE]
        state.statistics += added
        state.statistics[:, USE] += self.use_elsewhere
        added.zero_()

    def follow_rows(self, sources: Tensor, is_new: Tensor) -> None:
        if self.is_moving:
            self.moves, self.is_moving = self.moves + self._beside[0], False
        super().follow_rows(sources, is_new)
        self.influence[is_new] /= 2
        self.use_elsewhere[is_new] /= 2


def with_borrowed(state: State) -> State:
    """All that its steps draw. It is the state itself, unless that is a block's."""
    borrowing = state.extensions.get(Borrowing.__name__)
    return borrowing.drawn(state) if isinstance(borrowing, Borrowing) else state


def begin_round(state: State, borrowed: State, use_elsewhere: Tensor) -> None:
    state.restored[Borrowing.__name__] = {
        "origins": torch.arange(len(state), device=state.device),
        "influence": state.latents.new_zeros(len(state)),
        "use_elsewhere": use_elsewhere,
        "moves": torch.zeros_like(state.latents),
        "is_moving": False,
        "borrowed": {name: getattr(borrowed, name) for name in State.ROW_TABLES},
    }


def end_round(state: State, lent: Mapping[int, Tensor], before: Tensor, most: int) -> dict[int, Tensors]:
    """Takes the borrowed rows out of the state, and returns its changes to them, for each lender.

    Those are of the rows that had influence, and of no more than the `most` that had the greatest.
    """
    snap(with_borrowed(state))
    state.restored, state.extensions = state.extension_states(), {}
    own = state.restored[Borrowing.__name__]
    after, _ = own.pop("borrowed"), own.pop("use_elsewhere")
    own["moves"] = (own["moves"] + state.latents * own.pop("is_moving")).nan_to_num(0, 0, 0).bfloat16()
    use, lengths = after["statistics"][:, USE], [len(rows) for rows in lent.values()]
    moves = ((after["latents"] - before) * _units(state)).nan_to_num(0, 0, 0).bfloat16()
    is_used = most_influential(use[:, 0], most)
    is_used |= after["statistics"][:, Statistic.VIEWS].sum() == 0  # a short run has rounds without steps
    parts = zip(lent.items(), *(each.split(lengths) for each in (is_used, moves, use)))
    return {
        lender: {"rows": rows[used], "moves": moved[used], "use": uses[used]}
        for (lender, rows), used, moved, uses in parts
        if used.any()
    }


def most_influential(influence: Tensor, most: int) -> Tensor:  # [N] -> [N] bool
    return influence > (influence.topk(most + 1).values[-1] if len(influence) > most else 0)


def loan_of(state: State, wanted: Tensor) -> Tensors:
    """The descendants of the `wanted` rows of the last round, and their neighbours."""
    is_wanted = torch.isin(state.restored[Borrowing.__name__]["origins"], wanted)
    runs = pad(is_wanted, (0, -len(state) % RUN)).view(-1, RUN).any(1)
    rows = runs.repeat_interleave(RUN)[: len(state)].nonzero()[:, 0]
    units = _units(state)
    return {
        "rows": rows.int(),
        "latents": state.latents[rows] * units,
        "second_moments": (state.second_moments[rows] / units**2).bfloat16(),
    }


def borrowed_state(state: State, loans: Mapping[int, Tensors]) -> State:
    """As `state`, with the loans in place of its rows."""
    latents, second_moments = (
        torch.cat([state.latents[:0], *(loan[name].float() for loan in loans.values())])
        for name in ("latents", "second_moments")
    )
    units = _units(state)
    return replace(
        state,
        latents=latents / units,
        first_moments=torch.zeros_like(latents),
        second_moments=second_moments * units**2,
        statistics=latents.new_zeros(len(latents), len(Statistic)),
    )


def apply_changes(state: State, changes: Mapping[int, Tensors], averaging: float) -> Tensor:
    """Weighs other blocks' moves in a round with the state's own. Returns [N, 2] their `USE` of each row."""
    own = state.restored[Borrowing.__name__]
    origins, use = own["origins"], state.latents.new_zeros(len(state), 2)
    heirs = torch.bincount(origins)[origins, None]
    found = [(each, *_heirs_of(each["rows"], origins)) for each in changes.values() if "moves" in each]
    if not found:
        return use
    for each, rows, places in found:
        use[rows] += each["use"][places] / heirs[rows]
    total = use[:, :1] + own["influence"][:, None]
    for each, rows, places in found:
        weights = (each["use"][places, :1] / heirs[rows] / total[rows]).nan_to_num() ** averaging
        state.latents[rows] += weights * each["moves"][places] / _units(state)
    state.latents -= (1 - (own["influence"][:, None] / total).nan_to_num(1) ** averaging) * own["moves"]
    snap(state, reach=0.5)
    return use


def _heirs_of(lent: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
    """The rows that descend from any of `lent`, which is sorted, and the place in it of each one's origin."""
    places = torch.searchsorted(lent.long(), origins).clamp_max(len(lent) - 1)
    rows = (lent[places] == origins).nonzero()[:, 0]
    return rows, places[rows]


def _units(state: State) -> Tensor:  # [D]
    """Blocks share a decoder, but for the cell of their position grids."""
    units = state.latents.new_ones(state.latents.shape[1])
    units[POSITION] = state.decoder[0, 0].detach()
    return units
