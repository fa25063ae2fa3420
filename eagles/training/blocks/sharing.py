"""What all blocks have in common: a budget, a decoder, and in the end a file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import msgspec
import torch

from eagles.model.gaussians import MAX_GAUSSIANS
from eagles.model.scene import Scene
from eagles.training.blocks.plan import Plan
from eagles.training.coding import FullCoding, coding_for
from eagles.training.recipe import BudgetGrowth, Recipe
from eagles.training.size_limit import bare_size, drop_to_limit
from eagles.training.skybox import add_skybox
from eagles.training.state import State

SAMPLED_ROWS = 30_000  # of all blocks, that a decoder is fitted to
LEAST_NEED = 0.1  # of an even share


class Summary(NamedTuple):
    """Of a block, between rounds."""

    gaussians: int
    need: float
    sample: State  # of its rows, on the CPU

    @classmethod
    def of(cls, state: State, rows: int) -> Self:
        """Shares in proportion to this `need` make Gaussians equally important in every block."""
        need = float((state.importance.nan_to_num(0, 0, 0).double() + 1e-30).sqrt().sum())
        sample = state.with_rows(torch.arange(0, len(state), len(state) // rows + 1, device=state.device))
        sample.replace(
            {name: each.detach().cpu() for name, each in vars(sample).items() if torch.is_tensor(each)}
        )
        return cls(len(state), need, sample)


class Shares(msgspec.Struct, frozen=True):
    """For one round."""

    counts: list[int]  # of each block's Gaussians, at its start
    needs: list[float]  # they add up to 1

    @classmethod
    def of(cls, summaries: Sequence[Summary], earlier: "Shares | None", recipe: Recipe, done: float) -> Self:
        """Needs stay as they were once no block could grow to meet a greater one."""
        needs, growth = torch.tensor([each.need for each in summaries]), recipe.growth
        needs = needs.clamp_min(LEAST_NEED * needs.mean())
        grown = growth.pruned_after if isinstance(growth, BudgetGrowth) else growth.rounds.before
        shares = earlier.needs if earlier and done >= grown else (needs / needs.sum()).tolist()
        return cls([each.gaussians for each in summaries], shares)

    def recipe_of(self, block: int, state: State, scene: Scene, recipe: Recipe, plan: Plan) -> Recipe:
        need, max_mb = self.needs[block], None
        spare = max((recipe.max_gaussians or MAX_GAUSSIANS) - sum(self.counts), 0)
        if recipe.max_mb:
            bare_mb = bare_size(replace(state, metadata=scene.metadata())) / 1e6 * bool(state.rounded.any())
            max_mb = need * max(recipe.max_mb - bare_mb, recipe.max_mb / 10)
        return plan.recipe_of(recipe, need, self.counts[block] + int(need * spare), max_mb)


def is_rounding_due(state: State, recipe: Recipe, done: float) -> bool:
    coding = coding_for(recipe)
    return (
        isinstance(coding, FullCoding) and coding.settings.rounded_after <= done and not state.rounded.any()
    )


def shared_decoder(summaries: Sequence[Summary], recipe: Recipe, done: float) -> State:
    """One row, with the mean of the blocks' decoders or, when it is time, one that is fitted to them all."""
    sample = _concatenated([each.sample for each in summaries])
    if is_rounding_due(sample, recipe, done):
        coding = coding_for(recipe)
        assert isinstance(coding, FullCoding)
        coding.quantize(sample)
    else:
        sample.decoder = torch.stack([each.sample.decoder.detach() for each in summaries]).mean(0)
    return sample.with_rows(torch.arange(1))


def take_decoder(state: State, shared: State, recipe: Recipe, is_last: bool) -> None:
    """In the last round it stays fixed, so that the blocks end with the same."""
    if shared.rounded.any() and not state.rounded.any():
        coding = coding_for(recipe)
        assert isinstance(coding, FullCoding)
        coding.quantize_like(state, shared)
    decoder = shared.decoder.where(state.decoder_rates > 0, state.decoder).detach()
    rates = state.decoder_rates * (not is_last)
    state.replace({"decoder": decoder.requires_grad_(bool(rates.any())), "decoder_rates": rates})


def joined(blocks: Iterable[State], scene: Scene, recipe: Recipe) -> list[State]:
    """One state for each position grid, without Adam's moments, and within the size limit."""
    by_grid: dict[float, list[State]] = {}
    for state in blocks:
        none = state.latents.new_empty(len(state), 0)
        lean = replace(state, first_moments=none, second_moments=none, restored={}, metadata=scene.metadata())
        by_grid.setdefault(float(state.decoder[0, 0]), []).append(lean)
    states = sorted((_concatenated(by_grid.pop(cell)) for cell in list(by_grid)), key=len)
    if recipe.skybox:
        others = sum(map(len, states[:-1]))
        add_skybox(states[-1], scene.training_views, (recipe.max_gaussians or MAX_GAUSSIANS) - others)
    if recipe.max_mb:
        drop_to_limit(states, recipe.max_mb * 1e6)
    return states


def _concatenated(states: Sequence[State]) -> State:
    tables = {name: torch.cat([getattr(each, name) for each in states]) for name in State.ROW_TABLES}
    return replace(states[0], **tables, late_steps=sum(each.late_steps for each in states))  # type: ignore[arg-type]
