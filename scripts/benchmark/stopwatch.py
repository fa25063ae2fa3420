"""Runs its arguments as a command, and prints the wall seconds, CPU seconds and peak bytes as JSON.

It is a small process of its own because a child's peak memory starts at that of its parent.
"""

import json
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    command = sys.argv[1:] if len(sys.argv) > 2 else sys.argv[1]  # one argument is a line for the shell
    status = subprocess.call(command, stdout=sys.stderr, shell=isinstance(command, str))
    seconds, cpu_seconds, peak = time.perf_counter() - start, None, None
    if sys.platform != "win32":
        import resource

        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([seconds, cpu_seconds, peak]))
    sys.exit(status)
