"""`torchrun -m eagles.train`, with two real processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from eagles.train import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="gloo is only tried on Linux")
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--nproc-per-node",
    "2",
    "-m",
    "eagles.train",
]
ONE_THREAD = {**os.environ, "NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def test_two_ranks_stop_resume_and_score_as_one_does(small_data, tmp_path):
    options = ["--data", str(small_data), "--preset", "quick", "--steps", "1201", "--device", "cpu", "--out"]
    main([*options, str(tmp_path / "one")])

    command = [*TORCHRUN, *options, str(tmp_path / "two"), "--resume"]
    with subprocess.Popen(command, env=ONE_THREAD, stderr=subprocess.PIPE, text=True) as first:
        while first.poll() is None and not list(tmp_path.glob("two/tensorboard/*")):
            time.sleep(0.05)
        time.sleep(0.5)
        first.send_signal(signal.SIGTERM)
        assert "stopped after step" in first.communicate(timeout=100)[1]
    second = subprocess.run(command, env=ONE_THREAD, capture_output=True, text=True, timeout=300, check=True)
    assert second.stderr.count("Resuming after step") == second.stdout.count("PSNR") == 1

    one, two = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("one", "two"))
    assert two["psnr"] == pytest.approx(one["psnr"], abs=1)  # three small photos score noisily
    assert (two["steps"], two["gaussians"]) == (1201, pytest.approx(one["gaussians"], rel=0.05))
