"""A fit whose threads share each step, beside one on a single thread, as other processes take the cores."""

import multiprocessing
import time

from benchmarks import fits
from benchmarks.harness import cores, in_turns
from ncjax.runtime.machine import limited_threads


def spin():
    while True:
        pass


def main():
    on_all, _ = fits.ours(fits.MEDIUM)

    def on_one():
        with limited_threads(1):
            on_all()

    print("\nA fit of 16 × 20-64-64-1.\n\n| busy processes | its time over one thread's |\n|--:|--:|")
    for count in sorted({0, 1, cores()}):
        others = [multiprocessing.get_context("spawn").Process(target=spin, daemon=True) for _ in range(count)]
        for other in others:
            other.start()
        team, alone = in_turns([on_all, on_one], time.perf_counter, rounds=5)
        for other in others:
            other.kill()
        print(f"| {count} | {team / alone:.2f} |", flush=True)
