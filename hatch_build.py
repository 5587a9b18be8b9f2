"""Builds the native kernel once for each kind of vector: by the system's C compiler, or else by the `ziglang`
package's. With neither, the package installs without it.

`python hatch_build.py FOLDER [FLAG ...]` builds into a folder with further flags, such as a sanitizer's.
With NCJAX_PLATFORM set to one of `PLATFORMS`, the kernel and the wheel are for that platform, whichever this one is.
"""

import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "ncjax/engines/native"
SOURCE = Path(__file__).parent / PACKAGE / "kernel.c"
# Multiply-adds may fuse and sqrt sets no errno. Nothing else about the arithmetic is relaxed.
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread", "-shared"]
X86_VARIANTS = {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512dq", "-mfma", "-mprefer-vector-width=512"]}
OLDEST_MACOS = 11
# Those that jaxlib has wheels for: each one's tag, and Zig's name for it.
PLATFORMS = {
    "manylinux_2_17_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux_2_17_aarch64": "aarch64-linux-gnu.2.17",
    f"macosx_{OLDEST_MACOS}_0_arm64": f"aarch64-macos.{OLDEST_MACOS}.0",
    "win_amd64": "x86_64-windows-gnu",
}
ZIG = "ziglang>=0.17,<0.18"  # its minor releases change what `zig cc` does


def succeeds(command, **options):
    """Whether the command runs without an error. What it prints is dropped."""
    try:
        return subprocess.run(command, capture_output=True, **options).returncode == 0
    except OSError:
        return False


def asked_platform():
    """The tag of the platform to cross-compile for, or None."""
    if (tag := os.environ.get("NCJAX_PLATFORM")) and tag not in PLATFORMS:
        raise ValueError(f"NCJAX_PLATFORM must be one of {list(PLATFORMS)}; got {tag!r}")
    return tag or None


def platform_tag():
    if sys.platform == "darwin":
        # Python's own name for it may have a minor version, which pip refuses, or claim two architectures.
        return asked_platform() or f"macosx_{OLDEST_MACOS}_0_{platform.machine()}"
    return asked_platform() or sysconfig.get_platform().replace("-", "_").replace(".", "_")


def variants():
    """Each build's own flags."""
    return {"baseline": []} | (X86_VARIANTS if platform_tag().endswith(("x86_64", "amd64")) else {})


def system_compiler():
    """The command of the system's compiler, if it can make a library from the headers that the kernel needs."""
    if asked_platform() or sys.platform == "win32":  # there MSVC lacks the vectors, and GCC misaligns them on the stack
        return None
    command = shlex.split(os.environ.get("CC") or "cc")
    if sys.platform == "darwin":
        command += ["-arch", platform.machine(), f"-mmacosx-version-min={OLDEST_MACOS}.0"]
    with tempfile.TemporaryDirectory() as folder:
        (trial := Path(folder) / "trial.c").write_text("#include <math.h>\n#include <pthread.h>\n")
        return command if succeeds([*command, *FLAGS, trial, "-o", trial.with_suffix(".so"), "-lm"]) else None


def zig_compiler():
    """The command of Zig's Clang, if it is installed. Unless told, it would build for this very processor."""
    if importlib.util.find_spec("ziglang") is None:
        return None
    target = ["-target", PLATFORMS[platform_tag()]] if platform_tag() in PLATFORMS else []
    return [sys.executable, "-m", "ziglang", "cc", *target, "-mcpu=baseline", "-s"]


def find_compiler():
    return system_compiler() or zig_compiler()


def can_fetch(requirement):
    """Whether the installer finds a wheel of it. To require one that is not there would fail the whole install."""
    # pip hides itself from the builds that it runs, by PYTHONPATH.
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    with tempfile.TemporaryDirectory() as folder:
        if uv := os.environ.get("UV"):  # uv names itself there, and its builds have no pip
            command = [uv, "pip", "install", "--dry-run", "--python", sys.executable]
        else:
            command = [sys.executable, "-m", "pip", "download", "--retries=1", "--dest", folder]
        return succeeds([*command, "--only-binary=:all:", requirement], env=environment)


def build(folder, compiler, flags=()):
    """The libraries that could be built."""
    for stale in Path(folder).glob("kernel-*.so"):
        stale.unlink()
    if compiler is None:
        print("ncjax: the kernel was not built, as there is no C compiler and no ziglang package", file=sys.stderr)
        return []

    def compile_one(variant):
        library = Path(folder) / f"kernel-{variant}.so"
        if subprocess.run([*compiler, *FLAGS, *variants()[variant], *flags, SOURCE, "-o", library, "-lm"]).returncode:
            print(f"ncjax: the {variant} kernel was not built", file=sys.stderr)
            return None
        return library

    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(compile_one, variants())))


class KernelHook(BuildHookInterface):
    def dependencies(self):
        """What the installer must fetch for this build. Zig is 100 MB, so it comes only where it is needed."""
        return [ZIG] if asked_platform() or (not find_compiler() and can_fetch(ZIG)) else []

    def initialize(self, version, build_data):
        self.elsewhere = tempfile.TemporaryDirectory()  # another platform's kernel must not replace this one's
        libraries = build(self.elsewhere.name if asked_platform() else SOURCE.parent, find_compiler())
        if asked_platform() and len(libraries) < len(variants()):
            raise RuntimeError(f"the kernel was not built for {asked_platform()}")
        if libraries:
            if version != "editable":
                build_data["force_include"] |= {str(library): f"{PACKAGE}/{library.name}" for library in libraries}
            # The kernel has a plain C interface, so one wheel serves every Python.
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform_tag()}"}


if __name__ == "__main__":
    sys.exit(len(build(sys.argv[1], find_compiler(), sys.argv[2:])) != len(variants()))
