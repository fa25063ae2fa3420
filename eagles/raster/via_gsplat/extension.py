"""Building or loading gsplat's compiled kernels."""

import functools
import io
import logging
import os
import shutil
import threading
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import ninja
import torch
from filelock import FileLock
from torch.utils.cpp_extension import get_default_build_root

from eagles.errors import EaglesError

log = logging.getLogger(__name__)

LOADER = "gsplat.cuda._backend"  # importing it builds the kernels if they are not built yet
PATIENCE = 15  # seconds; loading takes less, building much more


@functools.cache
def load_gsplat() -> None:
    # The build looks for ninja on PATH, which lacks it unless the virtual environment was activated.
    if shutil.which("ninja") is None:
        os.environ["PATH"] = os.environ.get("PATH", "") + os.pathsep + ninja.BIN_DIR
    builds = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())
    toolkit = f"CUDA {torch.version.cuda} toolkit" if torch.version.cuda else "CUDA toolkit"
    notice = threading.Timer(PATIENCE, log.info, ["Building gsplat's CUDA kernels: a few minutes, once"])
    notice.start()
    try:
        builds.mkdir(parents=True, exist_ok=True)
        # gsplat wipes a build that another process has under way, and it chatters on stdout.
        with FileLock(builds / "gsplat.lock"), redirect_stdout(io.StringIO()):
            kernels = import_module(LOADER)._C
    except Exception as error:
        cause = str(error).partition("\n")[0][:160]
        raise EaglesError(
            f"gsplat's CUDA kernels failed to build or load ({cause}); set CUDA_HOME to a {toolkit} and "
            f'read the full output of python -c "import {LOADER}", or pass --device cpu'
        ) from error
    finally:
        notice.cancel()
    if kernels is None:
        raise EaglesError(
            f"gsplat needs nvcc to build its kernels; install a {toolkit} and set CUDA_HOME to it, "
            "or pass --device cpu"
        )
