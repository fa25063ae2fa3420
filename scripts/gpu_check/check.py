"""Running the parts, each in a process of its own so that it survives the others, and writing the report."""

import json
import logging
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ExtensionFileLoader
from importlib.metadata import version
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

import torch

from eagles.demo import write_demo
from eagles.errors import EaglesError
from eagles.files import write_whole
from eagles.raster import backend_name, choose_device, use_backend
from scripts.gpu_check.options import Options
from scripts.gpu_check.speed import profile, race, timing
from scripts.gpu_check.task import Task
from scripts.gpu_check.working import agreement, commands, examples, guards, tests

log = logging.getLogger("eagles")

PATIENCE = 900  # seconds for one part, beyond the stock loop's
CORES_A_PART = 2

Report = dict[str, dict[str, Any]]


def check(options: Options) -> bool:
    """Whether all is well. The report is written again after each part."""
    device = choose_device("cuda")
    fastest = backend_name(device)
    backends = dict.fromkeys([fastest, "gsplat"])
    together = [Task(part, each, options) for part in (commands, examples, agreement) for each in backends]
    together += [Task(guards, fastest, options), Task(tests, "gsplat", options)]
    alone = [Task(timing, each, options) for each in backends]
    alone += [Task(profile, fastest, options), Task(race, "gsplat", options)]
    known = {task.part.__name__ for task in together + alone}
    if unknown := set(options.parts) - known:
        raise EaglesError(f"there is no part {unknown.pop()!r}; choose from {', '.join(sorted(known))}")
    wanted = set(options.parts or known) - (set() if options.tests else {"tests"})
    together, alone = ([task for task in each if task.part.__name__ in wanted] for each in (together, alone))
    if taken := [task.folder for task in together + alone if task.folder.exists()]:
        raise EaglesError(f"{taken[0]} is from an earlier check; give another --out")

    if options.data is None:
        write_demo(options.out / "demo")
    Task(timing, fastest, options).scene()  # so that poses are found only once
    versions = {name: version(name) for name in ("torch", "gsplat")}
    report: Report = {"machine": {"GPU": torch.cuda.get_device_name(device), **versions}}
    for tasks, workers in (together, (os.cpu_count() or 1) // CORES_A_PART + 1), (alone, 1):
        with ThreadPoolExecutor(workers) as pool:
            for task, rows in zip(tasks, pool.map(isolated, tasks)):
                report[task.name] = rows
                _write(options.out, report)
    print(_write(options.out, report))
    return not any("FAILED" in rows for rows in report.values())


def isolated(task: Task) -> dict[str, Any]:
    task.folder.mkdir(parents=True)
    write_whole(task.folder / "rows.json", b"{}")
    began, process = time.monotonic(), multiprocessing.get_context("spawn").Process(target=_run, args=[task])
    process.start()
    process.join(PATIENCE + task.options.stock_seconds)
    process.kill()
    process.join()
    rows = json.loads((task.folder / "rows.json").read_bytes())
    if process.exitcode:
        last_words = (task.folder / "log.txt").read_text(errors="replace").strip().rpartition("\n")[2]
        rows["FAILED"] = f"{last_words[:200]} (see {task.folder / 'log.txt'})"
    log.info(f"{task.name} {'failed' if process.exitcode else 'is done'} in {time.monotonic() - began:.0f} s")
    return rows


def _run(task: Task) -> None:
    with (task.folder / "log.txt").open("w") as output:
        for stream in sys.stdout, sys.stderr:
            os.dup2(output.fileno(), stream.fileno())
    if task.options.gsplat:
        _use_extension(task.options.gsplat)
    rows = {}
    with use_backend(None if task.part is tests else task.backend):
        for name, value in task.part(task):
            rows[name] = value
            write_whole(task.folder / "rows.json", json.dumps(rows).encode())


def _use_extension(path: Path) -> None:
    spec = spec_from_loader("gsplat_cuda", loader := ExtensionFileLoader("gsplat_cuda", str(path)))
    assert spec is not None
    loader.exec_module(module := module_from_spec(spec))
    sys.modules["gsplat.csrc"] = module


def _write(out: Path, report: Report) -> str:
    lines = ["# GPU check"]
    for title, part in report.items():
        rows = [f"| {_cell(name)} | {_cell(value)} |" for name, value in part.items()]
        lines += ["", f"## {title}", "", "| | |", "|---|---|", *rows]
    write_whole(out / "report.json", json.dumps(report, indent=2).encode())
    write_whole(out / "report.md", (text := "\n".join(lines) + "\n").encode())
    return text


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_cell(each)}" for name, each in value.items())
    return f"{value:.5g}" if isinstance(value, float) else str(value).replace("|", r"\|")
