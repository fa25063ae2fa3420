"""`eagles train`: fits a scene to photos."""

import os
import shlex
from collections.abc import Sequence

from eagles.cli.command import run_command
from eagles.cli.interrupts import deferred_signals
from eagles.files import write_whole
from eagles.files.outputs import check_output
from eagles.files.text import path_from, quoted
from eagles.runs.folder import command_line
from eagles.runs.metrics import summary
from eagles.runs.planning import Options, new_run, plan


def train(options: Options) -> None:
    leads = os.environ.get("RANK", "0") == "0" or "TORCHELASTIC_RUN_ID" not in os.environ
    planned = plan(options) if leads else None
    if options.page and leads:
        check_output(options.page, options.overwrite)
    from eagles.raster import choose_device, use_backend
    from eagles.runs.ranks import joined
    from eagles.runs.training import Trainer, follow

    with use_backend(options.backend), joined(device := choose_device(options.device)) as ranks:
        if planned is None:
            follow(ranks, device, deferred_signals)
            return
        run, config = planned[0] or new_run(path_from(planned[1].data or "demo")), planned[1]
        view_at = (options.host, options.port) if options.view else None
        trainer = Trainer(
            run,
            config,
            device,
            view_at=view_at,
            ranks=ranks,
            may_add_steps=options.leaves_steps_open,
            stop_requests=deferred_signals,
            unsaved_options=_unsaved(options),
        )
        metrics = trainer.train(options.resume)
    if options.page:
        from eagles.runs.exporting import make_page

        check_output(options.page, options.overwrite)  # hours may have passed
        write_whole(options.page, make_page(run.path))
    print(*summary(run, metrics), sep="\n")
    if options.page:
        print(f"{options.page}: {options.page.stat().st_size / 1e6:.2f} MB, for a browser or any static host")
    print(f"Next: {command_line('render --ckpt', run.path)}")


def _unsaved(options: Options) -> list[str]:
    """The options that config.toml does not keep, so that the command to resume must repeat them."""
    words = ["--page", quoted(options.page)] if options.page else []
    words += [f"--{name}" for name in ("overwrite", "view") if getattr(options, name)]
    for name in ("host", "port", "device", "backend"):
        if (value := getattr(options, name)) != getattr(Options, name):
            words += [f"--{name}", shlex.quote(str(value))]
    return words


def main(arguments: Sequence[str] | None = None) -> None:
    run_command("train", Options, train, arguments)


if __name__ == "__main__":
    main()
