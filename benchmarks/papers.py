"""Every experiment of `ncjax reproduce` in full, with the CPU time of a first run."""

import os
import resource
import subprocess
import sys
import tempfile

from benchmarks.harness import RESULTS
from ncjax.studies.papers import EXPERIMENTS

ON_BOTH_SCALINGS = ("table1",)


def reproduce(name, *flags):
    print(f"\n== {name}", *flags, flush=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "ncjax", "reproduce", name, "--out", RESULTS, *flags]
    with tempfile.TemporaryDirectory() as cache:  # the command keeps what it compiles, which can halve a later run
        subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": cache})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{name}: {after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.0f} CPU s", flush=True)


def main():
    for name in EXPERIMENTS:
        if name in ON_BOTH_SCALINGS:
            reproduce(name, "--scaling", "unit")
        reproduce(name)
