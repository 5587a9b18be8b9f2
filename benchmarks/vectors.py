"""Four sweeps beside lanes.c, on each kind of vector that this processor has, in CPU time."""

import statistics
import time

from benchmarks import sweeps
from benchmarks.harness import in_turns
from ncjax.engines.native.engine import Native
from ncjax.engines.native.library import kernels

C_FLAGS = {"avx512": [], "avx2": ["-mno-avx512f"]}


def ratio(work, variant):
    ours, _ = sweeps.ours(work, Native(variant))
    peer, share = sweeps.plain_c(work, *C_FLAGS.get(variant, []))
    our_seconds, peer_seconds = in_turns([ours, peer], time.process_time, rounds=5)
    return peer_seconds / share / our_seconds


def main():
    variants = [variant for variant in kernels() if variant in C_FLAGS] or ["baseline"]
    print("\nThe CPU time of lanes.c over a sweep's.\n")
    print(f"| sweep | {' | '.join(variants)} |\n|---|{'--:|' * len(variants)}")
    rows = []
    for work in sweeps.EVERY_SHAPE:
        rows.append([ratio(work, variant) for variant in variants])
        name = f"{work.runs:,} runs of {work.members} × {work.data()[0].shape[1]}-{work.hidden}-1"
        print(f"| {name} | {' | '.join(f'{cell:.2f}' for cell in rows[-1])} |", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print(f"| geometric mean | {' | '.join(f'{cell:.2f}' for cell in means)} |")
