"""Sets up .venv in the checkout if it is not ready, and runs a command in it.

python scripts/run.py train [OPTIONS]    or any other eagles command
python scripts/run.py test [OPTIONS]     the tests
python scripts/run.py lowest [OPTIONS]   the tests, on the lowest declared versions, in .venv-lowest
python scripts/run.py lint               ruff, mypy, the import layers, Biome and TypeScript
python scripts/run.py install            only installs what the tests and the linters need
python scripts/run.py results [OPTIONS]  or benchmark, or gpu_check
"""

from __future__ import annotations  # so that an old Python gets as far as the check of its version

import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / (".venv-lowest" if sys.argv[1:2] == ["lowest"] else ".venv")
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
# torch and numba have no wheels for these.
UNSUPPORTED = {"Darwin x86_64": "an Intel Mac", "Windows ARM64": "Windows on Arm"}
PYTHON = (ROOT / ".python-version").read_text().strip()
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
CUDA_TORCH_INDEX = "https://download.pytorch.org/whl/cu130"
SCRIPTS = "results", "benchmark", "gpu_check"
LINTERS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
PAGE_LINTERS = [["biome", "check", "--error-on-warnings"], ["tsc"]]


def pip_install(*arguments: str, quietly: bool = False) -> bool:
    lazily = [] if sys.dont_write_bytecode else ["--no-compile"]  # most of torch is never imported
    command = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", *lazily, *arguments]
    return subprocess.run(command, capture_output=quietly, check=False).returncode == 0


def uv_install(*arguments: str) -> bool:
    compiled = ["--compile-bytecode"] if sys.dont_write_bytecode else []
    command = [str(PROGRAMS / "python"), "-m", "uv", "pip", "install", "--quiet", *compiled, *arguments]
    return pip_install("uv") and subprocess.run(command, check=False).returncode == 0


def runs(program: str) -> bool:
    command = [str(PROGRAMS / "python"), "-c", program]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return (
        tool is not None and b"GPU" in subprocess.run([tool, "-L"], capture_output=True, check=False).stdout
    )


def choose_torch() -> None:
    """The usual torch is gigabytes of CUDA on Linux, and has none on Windows. It is what a failure leaves."""
    if platform.system() == "Linux" and not has_nvidia_gpu():
        pip_install("torch", "--index-url", CPU_TORCH_INDEX, "--retries", "1", quietly=True)
    elif platform.system() == "Windows" and has_nvidia_gpu():
        pip_install("torch", "--index-url", CUDA_TORCH_INDEX)


def install_newest(for_development: bool) -> bool:
    if not runs("import torch"):  # one that the user chose stays
        choose_torch()
    project = f"{ROOT}[dev]" if for_development else str(ROOT)
    # uv unpacks on every core, but does not read pip's settings, in which a user may have named a mirror.
    return bool(os.environ.get("CI") and uv_install("--no-cache", "--editable", project)) or pip_install(
        "--editable", project
    )


def install_lowest() -> bool:
    """pip cannot choose the lowest versions, and uv can."""
    options = "--upgrade", "--resolution=lowest-direct", "--only-binary=:all:"
    return uv_install(*options, "--editable", f"{ROOT}[dev]")


def right_python() -> str:
    """This one, or else one on the PATH."""
    if platform.python_version().startswith(f"{PYTHON}."):
        return sys.executable
    return shutil.which(f"python{PYTHON}") or sys.exit(
        f"eagles needs Python {PYTHON}, not {platform.python_version()}; install it, and run this with it"
    )


def check_platform() -> None:
    if kind := UNSUPPORTED.get(f"{platform.system()} {platform.machine()}"):
        sys.exit(
            f"torch has no current build for a Python on {kind}; "
            "use Linux, Windows on x86-64, or an arm64 Python on Apple Silicon"
        )


def set_up(command: str) -> None:
    for_development = command in ("install", "test", "lint", *SCRIPTS)
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = VENV / ("ready-for-development" if for_development else "ready")
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}, which takes a few minutes the first time", file=sys.stderr)
    if not (VENV / "pyvenv.cfg").exists():
        subprocess.run([right_python(), "-m", "venv", "--without-pip", VENV], check=False)
    elif not runs(f"import platform; assert platform.python_version().startswith('{PYTHON}.')"):
        sys.exit(f"eagles needs Python {PYTHON}, and {VENV} has another; remove it, and run this again")
    if not runs("import pip"):
        subprocess.run([PROGRAMS / "python", "-m", "ensurepip"], capture_output=True, check=False)
    if not (install_lowest() if command == "lowest" else install_newest(for_development)):
        sys.exit("The installation failed; see the message above")
    for done in {stamp, VENV / "ready"}:
        done.write_text(wanted)


def call(program: str, *arguments: str, folder: Path | None = None) -> int:
    environment = {**os.environ, "EAGLES_PROGRAM": f"python {sys.argv[0]}"}
    with subprocess.Popen([PROGRAMS / program, *arguments], cwd=folder, env=environment) as child:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the child too
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.wait()


def install_npm_packages() -> None:
    npm = shutil.which("npm")
    options = "--no-package-lock", "--no-audit", "--no-fund", "--engine-strict", "--loglevel=error"
    if not npm or subprocess.run([npm, "install", *options], cwd=ROOT / "tests", check=False).returncode:
        sys.exit("Linting the web page needs Node.js 26, and the npm packages in tests/package.json")


def lint_page() -> int:
    """How many of the checks of the web page's JavaScript fail."""
    install_npm_packages()
    failures = 0
    for program, *arguments in PAGE_LINTERS:
        command = [shutil.which(program, path=ROOT / "tests/node_modules/.bin") or program, *arguments]
        failures += subprocess.run(command, cwd=ROOT / "eagles/web/viewer", check=False).returncode != 0
    return failures


def main() -> int:
    check_platform()
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    if command == "install":
        with ThreadPoolExecutor() as pool:
            npm = pool.submit(install_npm_packages)
            set_up(command)
            npm.result()
        return 0
    set_up(command)
    if command == "lint":
        return sum(call(*linter, folder=ROOT) != 0 for linter in LINTERS) + lint_page()
    if command in ("test", "lowest"):
        return call(
            "python",
            "-m",
            "pytest",
            "-n",
            "auto",
            "--maxprocesses=4",
            "--dist=worksteal",
            *arguments,
            folder=ROOT,
        )
    if command in SCRIPTS:
        return call("python", "-m", f"scripts.{command}", *arguments)
    return call("eagles", command, *arguments)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:  # while installing
        sys.exit(130)
