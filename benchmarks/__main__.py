"""Runs one suite, or all that the manual's figures come from."""

import argparse
import importlib
import subprocess
import sys
import time

from benchmarks.harness import RESULTS, hardware

TIMED = (
    "speed",
    "vectors",
    "kernels",
    "under_jit",
    "scaling",
    "stopping",
    "engines",
    "busy",
    "compilers",
    "members",
    "family",
    "deep",
    "large",
    "forests",
    "first_fit",
    "shipping",
    "labels",
)
UNTIMED = ("readme", "accuracy", "explain", "papers", "testbed")
ON_OTHER_MACHINES = ("gpu",)


def run_all():
    """Each suite has a process of its own, so that none meets another's memory or compiled programs."""
    RESULTS.mkdir(exist_ok=True)
    failed = []
    for suite in TIMED + UNTIMED:
        started = time.perf_counter()
        path = RESULTS / f"{suite}.txt"
        with path.open("w") as output:
            if subprocess.run([sys.executable, "-m", "benchmarks", suite], stdout=output).returncode:
                failed.append(suite)
        print(f"{path}, {time.perf_counter() - started:.0f} s", flush=True)
    if failed:
        sys.exit(f"these suites failed: {', '.join(failed)}")


def run_one(suite):
    print(hardware(), flush=True)
    try:
        importlib.import_module(f"benchmarks.{suite}").main()
    except ModuleNotFoundError as error:
        sys.exit(f"{suite}: not measured: {error}. Install the peers with: pip install '.[benchmarks]'")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Run it on an idle machine. 'all' writes each suite's tables to results/, beside the charts.",
    )
    parser.add_argument("suite", nargs="?", default="speed", choices=[*TIMED, *UNTIMED, *ON_OTHER_MACHINES, "all"])
    chosen = parser.parse_args().suite
    if chosen == "all":
        run_all()
    else:
        run_one(chosen)
