"""Builds the native kernel once for each kind of vector. Without a C compiler the package installs without it.

`python hatch_build.py FOLDER [FLAG ...]` builds into a folder with further flags, such as a sanitizer's.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "ncjax/engines/native"
SOURCE = Path(__file__).parent / PACKAGE / "kernel.c"
# Multiply-adds may fuse and sqrt sets no errno. Nothing else about the arithmetic is relaxed.
FLAGS = ["-std=gnu11", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread", "-shared"]
VARIANTS = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VARIANTS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma", "-mprefer-vector-width=512"]}


def build(folder, flags=()):
    """The libraries that could be built."""

    def compile_one(variant):
        library = Path(folder) / f"kernel-{variant}.so"
        library.unlink(missing_ok=True)
        command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS, *VARIANTS[variant], *flags, SOURCE, "-o", library]
        try:
            subprocess.run([*command, "-lm"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"ncjax: the {variant} kernel was not built ({error})", file=sys.stderr)
            return None
        return library

    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(compile_one, VARIANTS)))


class KernelHook(BuildHookInterface):
    def initialize(self, version, build_data):
        if libraries := build(SOURCE.parent):
            build_data["artifacts"] += [f"/{PACKAGE}/{library.name}" for library in libraries]
            # The kernel has a plain C interface, so one wheel serves every Python.
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"py3-none-{system}"}


if __name__ == "__main__":
    sys.exit(len(build(sys.argv[1], sys.argv[2:])) != len(VARIANTS))
