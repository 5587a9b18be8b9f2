"""Pins the public surface. To accept an addition, run `python -m tests.test_public_api`."""

import dataclasses
import inspect
from pathlib import Path

import ncjax
from ncjax import cli
from ncjax.engines.sweeps import splits
from ncjax.studies.comparison import Comparison
from ncjax.studies.diagnosis.experiment import BiasVarianceSweep
from ncjax.studies.diagnosis.result import Diagnosis
from ncjax.studies.papers import EXPERIMENTS
from ncjax.tabular.columns.schema import Feature
from ncjax.tabular.evaluation.result import Evaluation
from ncjax.tabular.reader.options import Options
from ncjax.theory import (
    bias_variance,
    bounds,
    checks,
    decompositions,
    good_bad,
    linear_path,
    pairwise_diversity,
    rules,
    subsets,
    uncertainty,
)
from ncjax.training import model

SNAPSHOT = Path(__file__).with_name("public_api.txt")
RETURNED = [  # not exported, but programs read their fields
    bias_variance.BiasVarianceCovariance,
    bias_variance.BiasVarianceDiversity,
    bounds.LiuEquivalent,
    checks.GradientCheck,
    decompositions.AmbiguityDecomposition,
    decompositions.PairwiseDecomposition,
    rules.GradientComponents,
    splits.Split,
    linear_path.LinearPath,
    model.History,
    Comparison,
    Diagnosis,
    Evaluation,
    Feature,
    good_bad.GoodBadDiversity,
    pairwise_diversity.PairwiseDiversity,
    subsets.SubsetCurve,
    uncertainty.Uncertainty,
    BiasVarianceSweep,
]


def signature(function):
    def plain(parameter):
        default = parameter.default
        if default is not parameter.empty and not isinstance(default, str | int | float | None) and default != ():
            default = ...  # an object, whose repr is not stable
        return parameter.replace(annotation=parameter.empty, default=default)

    return inspect.Signature(
        [plain(parameter) for parameter in inspect.signature(function).parameters.values() if parameter.name[0] != "_"]
    )


def describe(name, value):
    yield f"{name}{'' if value in (ncjax.DivergenceError, ncjax.Member, ncjax.Network) else signature(value)}"
    if inspect.isclass(value):
        fields = {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
        for attribute, member in inspect.getmembers(value):
            owner = getattr(getattr(member, "fget", member), "__module__", None) or ""
            if owner.startswith("ncjax") and not attribute.startswith("_") and attribute not in fields:
                yield f"{name}.{attribute}{'' if isinstance(member, property) else signature(member)}"


def surface():
    lines = []
    for module in (ncjax, ncjax.datasets, ncjax.family, ncjax.plot):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                lines += describe(f"{module.__name__}.{name}", value)
    for returned in RETURNED:
        lines += describe(f"result {returned.__name__}", returned)
    lines += [f"command {name}{signature(command)}" for name, command in cli.COMMANDS.items()]
    lines += [f"flags of reading{signature(Options)}", *(f"experiment {name}" for name in EXPERIMENTS)]
    return "\n".join(lines) + "\n"


def test_the_public_surface_is_as_pinned():
    assert surface() == SNAPSHOT.read_text()


if __name__ == "__main__":
    SNAPSHOT.write_text(surface())
