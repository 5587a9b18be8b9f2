"""The kernel as Clang and Zig build it, beside the installed one, in CPU time."""

import shutil
import tempfile
import time
from unittest import mock

import hatch_build
import ncjax
from benchmarks.kernels import SHAPES, name_of, nanoseconds, work_of
from ncjax.engines.native.engine import Native
from ncjax.engines.native.library import Kernel, kernels


def built_by(compiler):
    with tempfile.TemporaryDirectory() as folder:
        paths = {path.stem.removeprefix("kernel-"): path for path in hatch_build.build(folder, compiler)}
        return {variant: Kernel(paths[variant]) for variant in kernels()}


def step_by(builds, variant, work, data):
    with mock.patch.dict(kernels(), builds):
        return nanoseconds(Native(variant), work, data, time.process_time, timings=1)


def main():
    compilers = {"Clang": shutil.which("clang") and ["clang"], "Zig": hatch_build.zig_compiler()}
    others = {name: built_by(command) for name, command in compilers.items() if command}
    print("\nA step's CPU time by each other compiler that is here, over the installed kernel's.\n")
    print(f"| ensemble | batch | variant | {' | '.join(others)} |\n|---|--:|---|{'--:|' * len(others)}")
    for members, inputs, member, optimizer, batch_size, runs in SHAPES:
        recipe = ncjax.Recipe(member=member, n_members=members, optimizer=optimizer, batch_size=batch_size)
        work, data = work_of(recipe, inputs, runs)
        for variant in list(kernels()):
            turns = [[step_by(builds, variant, work, data) for builds in [{}, *others.values()]] for _ in range(3)]
            installed, *rest = map(min, zip(*turns, strict=True))
            ratios = " | ".join(f"{own / installed:.2f}" for own in rest)
            print(f"| {name_of(members, inputs, member)} | {batch_size} | {variant} | {ratios} |", flush=True)
