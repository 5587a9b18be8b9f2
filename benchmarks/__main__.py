import argparse
import importlib

from benchmarks.harness import hardware

SUITES = (
    "speed",
    "scaling",
    "engines",
    "stopping",
    "members",
    "large",
    "deep",
    "forests",
    "accuracy",
    "first_fit",
    "testbed",
    "labels",
    "shipping",
)
PARTS_OF_SPEED = ("under_jit", "family", "kernels", "vectors", "busy", "compilers")
ON_OTHER_MACHINES = ("gpu",)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run it on an idle machine.")
    parser.add_argument(
        "suite", nargs="?", default="speed", choices=[*SUITES, *PARTS_OF_SPEED, *ON_OTHER_MACHINES, "all"]
    )
    chosen = parser.parse_args().suite
    print(hardware())
    for suite in SUITES if chosen == "all" else [chosen]:
        try:
            importlib.import_module(f"benchmarks.{suite}").main()
        except ModuleNotFoundError as error:
            print(f"{suite}: not measured: {error}. Install the peers with: pip install '.[benchmarks]'")
