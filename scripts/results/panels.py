"""Grouping runs into what may be compared: a panel a scene, and one for each mean over scenes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eagles.evaluation.tables import Row, mean_row
from scripts.results.published import PapersScene, Result, published
from scripts.results.runs import Capture, Run

PAPERS_HOLDOUT = 8
WIDTH_TOLERANCE = 0.01
APPROXIMATE = "These are not known to be the papers' own files, so the comparison is approximate."


@dataclass(frozen=True)
class Entry:
    row: Row
    curve: str  # entries that share it differ only in the size asked for
    steps: int | None
    trained_on: str
    drawn_on: str


@dataclass(frozen=True)
class Panel:
    title: str
    entries: list[Entry]
    published: Sequence[Result] = ()
    notes: Sequence[str] = ()


def panels_of(runs: Sequence[Run]) -> list[Panel]:
    by_capture: dict[Capture, list[Run]] = defaultdict(list)
    for run in runs:
        by_capture[run.capture].append(run)
    groups = {capture: _named_apart(group) for capture, group in by_capture.items()}
    return [*(_scene_panel(*item) for item in groups.items()), *_mean_panels(groups)]


def _named_apart(runs: list[Run]) -> list[Run]:
    """Runs with one label are told apart by their folders."""
    uses = Counter(run.label for run in runs)
    paths = [(run.row.path or Path()).absolute() for run in runs]
    shared = os.path.commonpath(paths)
    return [
        replace(run, row=replace(run.row, name=f"{run.label} ({path.relative_to(shared).as_posix()})"))
        if uses[run.label] > 1
        else run
        for run, path in zip(runs, paths)
    ]


def _as_in_papers(capture: Capture) -> PapersScene | None:
    """The papers' scene, if this one has its name, its photos, their size and their split."""
    dataset = published().dataset_of(capture.name)
    if dataset is None:
        return None
    scene = dataset.scenes[capture.name]
    is_alike = (capture.photos, capture.holdout) == (scene.photos, PAPERS_HOLDOUT)
    return scene if is_alike and abs(capture.width / scene.width - 1) <= WIDTH_TOLERANCE else None


def _is_exact(run: Run) -> bool:
    scene = _as_in_papers(run.capture)
    return scene is not None and run.capture.width == scene.width and run.data.match(scene.folder)


def _scene_panel(capture: Capture, runs: list[Run]) -> Panel:
    title = f"{capture.name}, {capture.photos or 'some'} photos of {capture.width} x {capture.height}"
    if capture.holdout != PAPERS_HOLDOUT:
        title += f", holdout {capture.holdout}"
    entries = [_entry(run.row, [run]) for run in runs]
    dataset, scene = published().dataset_of(capture.name), _as_in_papers(capture)
    if dataset is None:
        return Panel(title, entries)
    if scene is None:
        theirs = dataset.scenes[capture.name]
        note = (
            f"Nothing published is shown: the papers' {capture.name} has {theirs.photos} photos, "
            f"{theirs.width} pixels wide, of which every {PAPERS_HOLDOUT}th is held out."
        )
        return Panel(title, entries, notes=[note])
    notes = [f"{dataset.title} ({dataset.credit}).", dataset.caution]
    return Panel(title, entries, scene.results, notes if all(map(_is_exact, runs)) else [*notes, APPROXIMATE])


def _mean_panels(groups: dict[Capture, list[Run]]) -> Iterator[Panel]:
    is_covered = False
    for dataset in published().datasets.values():
        own = {capture: runs for capture, runs in groups.items() if capture.name in dataset.scenes}
        own = {capture: runs for capture, runs in own.items() if _as_in_papers(capture)}
        is_whole = sorted(capture.name for capture in own) == sorted(dataset.scenes)
        if is_whole and (entries := _means(list(own.values()))):
            is_exact = all(_is_exact(run) for runs in own.values() for run in runs)
            notes = [dataset.caution] if is_exact else [dataset.caution, APPROXIMATE]
            yield Panel(f"{dataset.title}, mean of its {len(own)} scenes", entries, dataset.results, notes)
            is_covered |= len(own) == len(groups)
    if len(groups) > 1 and not is_covered and (entries := _means(list(groups.values()))):
        yield Panel(f"Mean of all {len(groups)} scenes", entries)


def _means(groups: list[list[Run]]) -> list[Entry]:
    """Only of settings that were run exactly once on every scene."""
    entries = []
    for first in groups[0]:
        alike = [[run for run in runs if run.settings == first.settings] for runs in groups]
        if all(len(runs) == 1 for runs in alike):
            chosen = [run for (run,) in alike]
            entries.append(
                _entry(replace(mean_row([run.row for run in chosen]), name=first.row.name), chosen)
            )
    return entries


def _entry(row: Row, runs: Sequence[Run]) -> Entry:
    trained_on = {run.trained_on for run in runs if run.trained_on}
    drawn_on = {run.row.measurement.device for run in runs if run.row.measurement}
    curve = runs[0].preset if row.name == runs[0].label else row.name
    return Entry(row, curve, runs[0].steps, "+".join(sorted(trained_on)), "+".join(sorted(drawn_on)))
