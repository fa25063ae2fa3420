"""Taking a place's blocks through their rounds. Any rank can take any task, as all that lasts is in files."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from eagles.capture.fingerprints import difference, fingerprints_of, read_fingerprints
from eagles.errors import EaglesError
from eagles.model.scene import Scene
from eagles.rendering.influence import influence
from eagles.runs.block_files import BlockFiles
from eagles.runs.folder import RunFolder
from eagles.runs.progress import Board
from eagles.runs.ranks import Ranks
from eagles.training.blocks import borrowing, sharing
from eagles.training.blocks.division import divided, divided_views
from eagles.training.blocks.plan import Plan
from eagles.training.blocks.sharing import Shares, Summary
from eagles.training.checkpoint import save_checkpoint
from eagles.training.extensions import LossTerm, Strategy
from eagles.training.loop import train
from eagles.training.recipe import Recipe
from eagles.training.state import State

log = logging.getLogger(__name__)

# Called after each of the leader's steps, with the share of the run that is done and a status.
Watcher = Callable[[State, float, str], None]


@dataclass(eq=False)
class Blocks:
    run: RunFolder
    scene: Scene
    recipe: Recipe
    device: torch.device
    ranks: Ranks
    stops: Sequence[object]  # once it is not empty, a block is saved and no other begun
    checkpoint_seconds: float
    losses: Sequence[LossTerm] = ()
    strategies: Sequence[Strategy] = ()
    watch: Watcher | None = None
    _checked: set[int] = field(default_factory=set)

    @property
    def files(self) -> BlockFiles:
        return BlockFiles(self.run.blocks, self.device)

    @cached_property
    def plan(self) -> Plan:
        return self.files.read_plan()

    def divide(self, coarse: State, blocks: int, pieces: int, ends: list[float]) -> None:
        views, files = divided_views(self.scene, coarse.measures, blocks), self.files
        plan = Plan(views, pieces, max(self.recipe.steps // blocks, 1), ends)
        for block, (state, wanted) in enumerate(divided(coarse, self.scene, plan, influence)):
            files.send(0, "changes", block, {lender: {"rows": rows} for lender, rows in wanted.items()})
            save_checkpoint(files.file(0, "block", block), state)
        files.write(files.seconds_file, coarse.seconds)
        files.write(files.plan_file, plan)

    def lead(self, seconds: Callable[[], float]) -> list[State] | None:
        """The joined blocks, or None if it was stopped. `seconds` tells the run's time so far."""
        files, plan = self.files, self.plan
        rounds = range(1, len(plan.ends))
        first = max((each for each in rounds if files.shares_file(each).exists()), default=1)
        for round_ in range(first, rounds.stop):
            if not files.shares_file(round_).exists():
                if not (summaries := self._everywhere("_lend", round_)):
                    return None
                done, earlier = plan.ends[round_ - 1], files.read_shares(round_ - 1) if round_ > 1 else None
                save_checkpoint(
                    files.file(round_, "decoder"), sharing.shared_decoder(summaries, self.recipe, done)
                )
                files.write(files.shares_file(round_), Shares.of(summaries, earlier, self.recipe, done))
            is_done = self._everywhere("_train", round_)
            files.write(files.seconds_file, seconds())
            if not is_done:
                return None
            files.remove_before(round_)
        blocks = (self._settled(rounds.stop, block)[0] for block in range(len(plan.views)))
        return sharing.joined(blocks, self.scene, self.recipe)

    def follow(self) -> None:
        while work := self.ranks.from_leader(None):
            self._take_part(*work)

    def _everywhere(self, task: str, round_: int) -> list[Any]:
        """Each block's result, or none if any was stopped. The largest go first, so ranks end together."""
        blocks = list(range(len(self.plan.views)))
        if task == "_train":
            counts = self.files.read_shares(round_).counts
            blocks.sort(key=lambda block: -counts[block])
        results = self._take_part(*self.ranks.from_leader((task, round_, blocks)))
        return [results[block] for block in sorted(blocks)] if len(results) == len(blocks) else []

    def _take_part(self, task: str, round_: int, blocks: list[int]) -> dict[int, Any]:
        results = {}
        for block in self.ranks.hand_out(blocks):
            if self.stops or not (result := getattr(self, task)(round_, block, blocks.index(block))):
                break
            results[block] = result
        return {block: result for each in self.ranks.to_leader(results) for block, result in each.items()}

    def _settled(self, round_: int, block: int) -> tuple[State, dict[int, borrowing.Tensors], Tensor]:
        """As the round finds it, with the changes that others made in the one before."""
        plan = self.plan
        state = self.files.state(round_ - 1, "block", block)
        changes = self.files.receive(round_ - 1, "changes", block, len(plan.views))
        steps = state.step - plan.last_step(max(round_ - 2, 0))
        return (
            state,
            changes,
            borrowing.apply_changes(state, changes, self.recipe.blocks.averaging) / max(steps, 1),
        )

    def _lend(self, round_: int, block: int, _place: int) -> Summary:
        state, changes, _ = self._settled(round_, block)
        loans = {borrower: borrowing.loan_of(state, each["rows"]) for borrower, each in changes.items()}
        self.files.send(round_, "loans", block, loans)
        is_due = sharing.is_rounding_due(state, self.recipe, self.plan.ends[round_ - 1])
        return Summary.of(state, is_due * sharing.SAMPLED_ROWS // len(self.plan.views) + 1)

    def _train(self, round_: int, block: int, place: int) -> bool:
        files, plan = self.files, self.plan
        if files.file(round_, "block", block).exists():
            return True
        scene, shares = plan.scene_of(block, self.scene), files.read_shares(round_)
        self._check_photos(block, scene)
        state, lent, before = self._begun(round_, block)
        recipe = shares.recipe_of(block, state, self.scene, self.recipe, plan)
        if (checkpoint := files.file(round_, "checkpoint", block)).exists():
            state = files.state(round_, "checkpoint", block)
            log.info(f"Resuming block {block + 1} after step {state.step}")
        state.stride = plan.stride
        board, saved = (
            Board(self.run.logs / f"block {block + 1}", scene, recipe, state.step + 1),
            time.monotonic(),
        )
        strategies = [borrowing.Borrowing(), *self.strategies]
        for _ in train(
            state, scene, recipe, losses=self.losses, strategies=strategies, until=plan.last_step(round_)
        ):
            board.show(state)
            self._show(state, round_, block, place)
            if self.stops or time.monotonic() - saved >= self.checkpoint_seconds:
                save_checkpoint(checkpoint, state)
                saved = time.monotonic()
            if self.stops:
                return False
        changes = borrowing.end_round(state, lent, before, plan.most_borrowed(sum(shares.counts)))
        files.send(round_, "changes", block, changes)
        save_checkpoint(files.file(round_, "block", block), state)
        return True

    def _begun(self, round_: int, block: int) -> tuple[State, dict[int, Tensor], Tensor]:
        """Its state, the rows that each other block lends it, and their latents."""
        state, _, use_elsewhere = self._settled(round_, block)
        loans = self.files.receive(round_, "loans", block, len(self.plan.views))
        borrowed, shared = borrowing.borrowed_state(state, loans), self.files.state(round_, "decoder")
        for each in state, borrowed:
            sharing.take_decoder(each, shared, self.recipe, is_last=round_ == len(self.plan.ends) - 1)
        borrowing.begin_round(state, borrowed, use_elsewhere)
        return state, {lender: loan["rows"] for lender, loan in loans.items()}, borrowed.latents

    def _check_photos(self, block: int, scene: Scene) -> None:
        """On a rank that did not take the run's fingerprints itself."""
        if (
            self.watch
            or block in self._checked
            or not (then := read_fingerprints(self.run.fingerprints_file))
        ):
            return
        now = fingerprints_of(scene.training_views)
        if change := difference({name: then.training[name] for name in now if name in then.training}, now):
            raise EaglesError(f"this rank sees {change}; give --data and --out shared folders")
        self._checked.add(block)

    def _show(self, state: State, round_: int, block: int, place: int) -> None:
        if self.watch:
            plan, blocks = self.plan, len(self.plan.views)
            first, last = plan.last_step(round_ - 1), plan.last_step(round_)
            in_round = (
                place + (state.step - first) / (last - first) * min(self.ranks.count, blocks - place)
            ) / blocks
            done = plan.ends[round_ - 1] + in_round * (plan.ends[round_] - plan.ends[round_ - 1])
            self.watch(state, done, f"round {round_}/{len(plan.ends) - 1}, block {block + 1}/{blocks}")
