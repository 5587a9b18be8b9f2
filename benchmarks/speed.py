"""ncjax beside every peer."""

from dataclasses import replace
from functools import partial

from benchmarks import fits, sweeps, theory
from benchmarks.fits import MEDIUM, WIDE
from benchmarks.harness import RESULTS, race, report
from benchmarks.sweeps import LARGE, SMALL, THIRD

SHORT = replace(SMALL, epochs=10)  # for the slowest peers
RACES = {
    "4,200 runs of 2 × 9-5-1": {
        "ncjax": partial(sweeps.ours, SMALL),
        "C, a run to a lane": partial(sweeps.plain_c, SMALL),
        "the lanes engine": partial(sweeps.ours, SMALL, "lanes"),
        "plain JAX": partial(sweeps.plain_jax, SMALL, (1, 8, 32, 128)),
    },
    "the same for 10 epochs": {
        "ncjax": partial(sweeps.ours, SHORT),
        "PyTorch, runs batched": partial(sweeps.torch_batched, SHORT),
        "PyTorch, a module a member": partial(sweeps.torch_modules, SHORT),
    },
    "256 runs of 20 × 5-6-1": {
        "ncjax": partial(sweeps.ours, LARGE),
        "C, a run to a lane": partial(sweeps.plain_c, LARGE),
        "plain JAX": partial(sweeps.plain_jax, LARGE, (1, 4, 16)),
    },
    "256 runs of 8 × 13-10-1": {
        "ncjax": partial(sweeps.ours, THIRD),
        "C, a run to a lane": partial(sweeps.plain_c, THIRD),
    },
    "one fit of 16 × 20-64-64-1": {
        "ncjax": partial(fits.ours, MEDIUM),
        "PyTorch baddbmm": partial(fits.torch_baddbmm, MEDIUM),
        "torchensemble": partial(fits.torchensemble, MEDIUM),
        "scikit-learn MLPs": partial(fits.scikit_learn, MEDIUM),
    },
    "one fit of 8 × 20-256-256-1": {"ncjax": partial(fits.ours, WIDE), "bare matmul rate": partial(fits.matmul, WIDE)},
    "covariance, 50 × 100 × 10,000": {"ncjax": theory.covariance_by_ncjax, "NumPy": theory.covariance_by_numpy},
}
PATH = {
    "one solve": theory.single_solve,
    "100 strengths": partial(theory.path, False),
    "with leave-one-out": partial(theory.path, True),
}


def chart(results, path):
    from matplotlib.figure import Figure

    ratios = {
        f"{title}: {name}": timing.seconds / timings["ncjax"].seconds
        for title, timings in results.items()
        for name, timing in timings.items()
        if name != "ncjax" and not isinstance(timing, str)
    }
    figure = Figure(figsize=(9, 4), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color="#0072B2")
    ax.bar_label(bars, [f"{ratio:,.0f}×" if ratio > 20 else f"{ratio:.2g}×" for ratio in ratios.values()], padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.1, 10 * max(ratios.values())), xlabel="the peer's time over ncjax's")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    results = {}
    for title, contenders in RACES.items():
        results[title] = race(
            contenders, rounds=3 if {"PyTorch, runs batched", "torchensemble"} & set(contenders) else 5
        )
        report(title, results[title], "covariance" if title.startswith("covariance") else "loss")
    report("The closed-form path: 100 members × 10 features, 10,000 rows", race(PATH))
    chart(results, RESULTS / "speed.png")
