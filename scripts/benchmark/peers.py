"""Other programs' commands, timed in turn with ours."""

import shlex
from collections.abc import Iterator, Mapping
from string import Template

from eagles.errors import EaglesError
from scripts.benchmark.clocks import Sample, clock_command, summary
from scripts.benchmark.commands import EAGLES, empty_folder
from scripts.benchmark.report import OURS, PEER, Row
from scripts.benchmark.workload import Workloads


def beside_peers(ours: str, peers: Mapping[str, str], loads: Workloads, repeats: int) -> Iterator[Row]:
    """They take turns, so that a machine that speeds up or slows down does so for all."""
    if not peers:
        return
    work, text = loads.at(loads.counts[-1], loads.widths[-1]), " ".join([ours, *peers.values()])
    variables = {"OUT": str(empty_folder(work))}
    if "SCENE" in text:
        variables["SCENE"] = str(loads.data.resolve() if loads.data else work.scene_folder)
    if "PLY" in text:
        variables["PLY"] = str(work.ply_file)
    words = [Template(word).safe_substitute(variables) for word in shlex.split(ours)]
    lines = {("eagles", OURS): [*EAGLES, *words]} | {(name, PEER): [line] for name, line in peers.items()}
    samples: dict[tuple[str, str], list[Sample]] = {key: [] for key in lines}
    for _ in range(repeats):
        for key in list(samples):
            empty_folder(work)
            try:
                samples[key].append(clock_command(lines[key], variables))
            except EaglesError as error:
                del samples[key]
                yield Row(*key, problem=str(error))
    for key, taken in samples.items():
        yield Row(*key, timing=summary(taken))
