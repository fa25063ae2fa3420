"""Showing how training goes: a bar in the terminal, and TensorBoard."""

import sys
from pathlib import Path

import torch

from eagles.cli.bars import tqdm
from eagles.evaluation.scores import is_visible, render_clamped, score_picture
from eagles.model.scene import Scene
from eagles.runs.events import Events
from eagles.training.blocks.borrowing import with_borrowed
from eagles.training.losses import TotalLoss
from eagles.training.recipe import Recipe
from eagles.training.state import State
from eagles.training.targets import resolution_at

SCALARS, PICTURES = 200, 8  # logged in a run
PICTURE_WIDTH = 800
FIXED_WORK = 0.25  # of a step, whatever its size, in full pictures


class Bar:
    """Small pictures are quick, so the time left is reckoned in pixels and not in steps."""

    def __init__(self, recipe: Recipe, first_step: int) -> None:
        self._recipe, self._step, self.status = recipe, first_step - 1, ""
        self._bar = tqdm(
            total=sum(map(self._work, range(1, recipe.steps + 1))) + 1e-6,
            initial=sum(map(self._work, range(1, first_step))),
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 20,
            smoothing=0.05,
        )

    @property
    def done(self) -> float:
        return self._bar.n / self._bar.total

    def show(self, state: State) -> None:
        if _is_due(state, self._recipe, SCALARS):
            loss = float(state.recent_loss)
            self.status = f"step {state.step}/{self._recipe.steps}, loss {loss:.4f}, {len(state):,} Gaussians"
        self.advance(state.step, self.status)

    def advance(self, step: int, status: str) -> None:
        self._bar.set_postfix_str(status, False)
        self._bar.update(sum(map(self._work, range(self._step + 1, step + 1))))
        self._step, self.status = max(step, self._step), status

    def close(self) -> None:
        self._bar.close()

    def _work(self, step: int) -> float:
        return FIXED_WORK + resolution_at(self._recipe.ramp, step / self._recipe.steps) ** 2


class Board:
    """TensorBoard."""

    def __init__(self, logs: Path, scene: Scene, recipe: Recipe, first_step: int) -> None:
        self._view, self._recipe = (scene.held_out_views or scene.training_views)[0], recipe
        self._board = Events(logs, first_step)

    def show(self, state: State) -> None:
        if _is_due(state, self._recipe, SCALARS):
            loss = float(state.recent_loss)
            resolution = resolution_at(self._recipe.ramp, state.step / self._recipe.steps)
            for name, value in {"loss": loss, "gaussians": len(state), "resolution": resolution}.items():
                self._board.add_scalar(f"training/{name}", value, state.step)
            for name, recent in state.find(TotalLoss).recent.items():
                self._board.add_scalar(f"training/{name}", float(recent), state.step)
        if _is_due(state, self._recipe, PICTURES):
            self._show_picture(with_borrowed(state))

    def _show_picture(self, state: State) -> None:
        image, photo = render_clamped(state.gaussians(), self._view.camera), self._view.load_photo()
        if is_visible(photo):
            self._board.add_scalar("first view/psnr", score_picture(image, photo)["psnr"], state.step)
        pair = torch.cat([photo.over(), image.cpu()], dim=1).permute(2, 0, 1)
        pair = torch.nn.functional.avg_pool2d(pair, min(-(-image.shape[1] // PICTURE_WIDTH), len(image)))
        self._board.add_image("first view/photo and render", pair, state.step)


class Progress(Bar):
    """The bar, and TensorBoard."""

    def __init__(self, logs: Path, scene: Scene, recipe: Recipe, first_step: int) -> None:
        self._board = Board(logs, scene, recipe, first_step)
        super().__init__(recipe, first_step)

    def show(self, state: State) -> None:
        self._board.show(state)
        super().show(state)


def _is_due(state: State, recipe: Recipe, times: int) -> bool:
    return state.step % (recipe.steps // times + 1) == 0 or state.step == recipe.steps
