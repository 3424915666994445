"""Peak memory of a command."""

import os
import subprocess


def peak_megabytes(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return usage.ru_maxrss / 1024
