"""The three sweeps beside lanes.c, on each kind of vector that this processor has, in CPU time."""

import time

from benchmarks import sweeps
from benchmarks.harness import in_turns
from ncjax.engines.native.engine import Native
from ncjax.engines.native.library import kernels

C_FLAGS = {"avx512": [], "avx2": ["-mno-avx512f"]}


def main():
    variants = [variant for variant in kernels() if variant in C_FLAGS] or ["baseline"]
    print("\nThe CPU time of lanes.c over a sweep's.\n")
    print(f"| sweep | {' | '.join(variants)} |\n|---|{'--:|' * len(variants)}")
    for work in (sweeps.SMALL, sweeps.LARGE, sweeps.THIRD):
        cells = []
        for variant in variants:
            ours, _ = sweeps.ours(work, Native(variant))
            peer, share = sweeps.plain_c(work, *C_FLAGS.get(variant, []))
            our_seconds, peer_seconds = in_turns([ours, peer], time.process_time, rounds=3)
            cells.append(f"{peer_seconds / share / our_seconds:.2f}")
        print(f"| {work.runs:,} runs of {work.members} members | {' | '.join(cells)} |", flush=True)
