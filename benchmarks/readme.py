"""The README's picture, drawn by the README's own code."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.harness import RESULTS


def main():
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)), {})
    RESULTS.mkdir(exist_ok=True)
    figure = plt.gcf()
    figure.set_size_inches(6.4, 2.8)
    figure.savefig(RESULTS / "sweep.png", dpi=100)
