"""The native kernel alone: each variant's time a step beside the JAX engines', and its share of a core's peak."""

import ctypes
import itertools
import math
import time

import jax
import numpy as np

import ncjax
from benchmarks.harness import compile_c
from ncjax.engines.choice import engine_named
from ncjax.engines.native.engine import Native
from ncjax.engines.native.library import kernels
from ncjax.engines.protocol import Starts
from ncjax.engines.work import describe_work
from ncjax.training.checks import check_rows, with_outputs
from ncjax.training.loop import Block
from ncjax.training.rows import padded_data

ROWS, SECONDS = 4096, 0.05
SGD, ADAMW = ncjax.sgd(0.01), ncjax.adamw(1e-3)
SHAPES = [  # members, inputs, member, optimiser, batch size, runs
    (2, 9, ncjax.MLP((5,), "sigmoid", "sigmoid"), SGD, 1, 840),
    (20, 5, ncjax.MLP((6,), "sigmoid", "sigmoid"), SGD, 1, 64),
    (16, 80, ncjax.MLP((8, 8), "silu"), ADAMW, 32, 4),
    (16, 80, ncjax.MLP((8, 8), "silu"), ADAMW, 128, 4),
    (16, 20, ncjax.MLP((64, 64)), ADAMW, 128, 1),
]


def name_of(members, inputs, member):
    return f"{members} × {'-'.join(map(str, (inputs, *member.hidden, 1)))}"


def work_of(recipe, n_inputs, n_runs):
    x = np.random.default_rng(0).normal(size=(ROWS, n_inputs)).astype(np.float32)
    rows = check_rows(recipe, x, x[:, 0] > 0)
    work = describe_work(with_outputs(recipe, rows.y), rows, n_runs=n_runs)
    return work, padded_data(rows, np.zeros(2, np.uint32), ROWS)


def nanoseconds(engine, work, data, clock=time.perf_counter, timings=5):
    """For a step of one run, in a block as wide as a sweep would make it. The least of some timings."""
    width = engine.width(work)
    keys = np.arange(2 * width, dtype=np.uint32).reshape(width, 2)
    starts = Starts(key=keys, strength=np.full(width, 0.5), step_scale=np.ones(width))
    block, data = engine.place((Block(runs=engine.start(work, data, starts)), data))

    def seconds(steps):
        started = clock()
        jax.block_until_ready(engine.train(work, block, data, np.int32(steps), np.int32(10**9)))
        return clock() - started

    seconds(steps := 1)  # compiles
    while seconds(steps) < SECONDS:
        steps *= 2
    padding = math.ceil(work.n_runs / width) * width / work.n_runs if engine.pads_blocks else 1
    return 1e9 * min(seconds(steps) for _ in range(timings)) / steps / width * padding


def peak_gflops():
    spin = compile_c("peak.c").spin
    spin.restype, rates = ctypes.c_double, []
    for _ in range(5):
        started = time.perf_counter()
        rates.append(spin(ctypes.c_long(2 * 10**7), ctypes.c_float(0.5)) / (time.perf_counter() - started) / 1e9)
    return max(rates)


def main():
    peak = peak_gflops()
    print(f"\nA step of one run. One core's peak is {peak:.0f} GFLOP/s; only the layers' products count toward it.\n")
    print("| ensemble | batch | variant | ns | the better JAX engine's time over it | share of the peak |")
    print("|---|--:|---|--:|--:|--:|")
    for members, inputs, member, optimizer, batch_size, runs in SHAPES:
        recipe = ncjax.Recipe(member=member, n_members=members, optimizer=optimizer, batch_size=batch_size)
        work, data = work_of(recipe, inputs, runs)
        widths = (inputs, *member.hidden, 1)
        sizes = [a * b for a, b in itertools.pairwise(widths)]
        flops = 2 * members * batch_size * (3 * sum(sizes) - sizes[0])
        by_jax = min(nanoseconds(engine_named(name), work, data) for name in ("lanes", "vmap")[max(widths[1:]) > 32 :])
        for variant in kernels():
            ns = nanoseconds(Native(variant), work, data)
            name = name_of(members, inputs, member)
            print(f"| {name} | {batch_size} | {variant} | {ns:,.0f} | {by_jax / ns:.2f} | {flops / ns / peak:.0%} |")
