"""The names under which earlier pickles know our classes and functions, and where each is today.

`pickle` imports a module and then asks it for a name. So each module that is gone leaves an empty one in `sys.modules`,
which imports nothing until it is asked for one of these names.
"""

import functools
import pkgutil
import sys
from types import ModuleType
from typing import Any

IN_FORMER_MODULES = {
    "ncjax.data.inputs:TreeShape": "ncjax.training.features:TreeShape",
    "ncjax.data.splits:Split": "ncjax.engines.sweeps.splits:Split",
    "ncjax.diagnosis.diagnose:diagnose": "ncjax:diagnose",
    "ncjax.diagnosis.experiment:BiasVarianceSweep": "ncjax.studies.diagnosis.experiment:BiasVarianceSweep",
    "ncjax.diagnosis.experiment:bias_variance_sweep": "ncjax:bias_variance_sweep",
    "ncjax.diagnosis.members:Tally": "ncjax.studies.diagnosis.members:Tally",
    "ncjax.diagnosis.members:Choices": "ncjax.studies.diagnosis.members:Choices",
    "ncjax.diagnosis.result:Diagnosis": "ncjax.studies.diagnosis.result:Diagnosis",
    "ncjax.estimators.base:FoldModel": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.classifier:NCClassifier": "ncjax:NCClassifier",
    "ncjax.estimators.decisions:Policy": "ncjax.tabular.estimators.decisions:Policy",
    "ncjax.estimators.diagnosis:Diagnosis": "ncjax.studies.diagnosis.result:Diagnosis",
    "ncjax.estimators.encoder:Encoder": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.fold_model:FoldModel": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.intervals:Intervals": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.old_checkpoint:OldEncoder": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.regressor:NCRegressor": "ncjax:NCRegressor",
    "ncjax.estimators.scaling:Scaler": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.estimators.schema:Feature": "ncjax.tabular.columns.schema:Feature",
    "ncjax.estimators.schema:Slot": "ncjax.tabular.columns.schema:Slot",
    "ncjax.evaluation.charts:Effect": "ncjax.tabular.evaluation.charts:Effect",
    "ncjax.evaluation.evaluate:evaluate": "ncjax:evaluate",
    "ncjax.evaluation.measures:Headline": "ncjax.tabular.evaluation.measures:Headline",
    "ncjax.evaluation.measures:Predictions": "ncjax.tabular.evaluation.measures:Predictions",
    "ncjax.evaluation.measures:Scores": "ncjax.tabular.evaluation.measures:Scores",
    "ncjax.evaluation.measures:_logarithm": "ncjax.tabular.evaluation.measures:_logarithm",
    "ncjax.evaluation.result:Evaluation": "ncjax.tabular.evaluation.result:Evaluation",
    "ncjax.evaluation.rows:Labelled": "ncjax.tabular.evaluation.rows:Labelled",
    "ncjax.family.active_learning:active_learning": "ncjax.family:active_learning",
    "ncjax.family.active_learning:most_ambiguous": "ncjax.family:most_ambiguous",
    "ncjax.family.adaboost_r1:adaboost_r1": "ncjax.family:adaboost_r1",
    "ncjax.family.addemup:addemup": "ncjax.family:addemup",
    "ncjax.family.bagging:bagging": "ncjax.family:bagging",
    "ncjax.family.decorrelated:decorrelated": "ncjax.family:decorrelated",
    "ncjax.family.gefs:gefs": "ncjax.family:gefs",
    "ncjax.family.independent:independent": "ncjax.family:independent",
    "ncjax.family.input_decimation:input_decimation": "ncjax.family:input_decimation",
    "ncjax.family.mixture_of_experts:mixture_of_experts": "ncjax.family:mixture_of_experts",
    "ncjax.family.optimal_weights:optimal_weights": "ncjax.family:optimal_weights",
    "ncjax.family.tuned_training_time:tuned_training_time": "ncjax.family:tuned_training_time",
    "ncjax.family.unlabelled_error:unlabelled_error": "ncjax.family:unlabelled_error",
    "ncjax.fitting.driver:DivergenceError": "ncjax:DivergenceError",
    "ncjax.fitting.fit:fit": "ncjax:fit",
    "ncjax.forests.refit:refit_forest": "ncjax:refit_forest",
    "ncjax.members.flax_adapter:LinenMember": "ncjax.networks.flax_adapter:LinenMember",
    "ncjax.members.flax_adapter:NnxMember": "ncjax.networks.flax_adapter:NnxMember",
    "ncjax.members.flax_adapter:_Redraw": "ncjax.networks.flax_adapter:_Redraw",
    "ncjax.members.masked:Masked": "ncjax.networks.masked:Masked",
    "ncjax.members.mlp:MLP": "ncjax:MLP",
    "ncjax.plot.curves:comparison": "ncjax.plot:comparison",
    "ncjax.plot.curves:decomposition_curve": "ncjax.plot:decomposition_curve",
    "ncjax.plot.curves:history": "ncjax.plot:history",
    "ncjax.plot.curves:strength_curve": "ncjax.plot:strength_curve",
    "ncjax.plot.look:style": "ncjax.plot:style",
    "ncjax.plot.theory:bounds": "ncjax.plot:bounds",
    "ncjax.plot.theory:decomposition": "ncjax.plot:decomposition",
    "ncjax.plot.theory:gradients": "ncjax.plot:gradients",
    "ncjax.plot.theory:kappa_error": "ncjax.plot:kappa_error",
    "ncjax.saving:load": "ncjax:load",
    "ncjax.saving:save": "ncjax:save",
    "ncjax.saving.pickles:unpickle": "ncjax.storage.saved:unpickle",
    "ncjax.sweeps.comparison:Comparison": "ncjax.studies.comparison:Comparison",
    "ncjax.sweeps.comparison:compare": "ncjax:compare",
    "ncjax.sweeps.results:Sweep": "ncjax:Sweep",
    "ncjax.sweeps.sweep:sweep": "ncjax:sweep",
    "ncjax.tables.options:Spelling": "ncjax.tabular.reader.options:Spelling",
    "ncjax.tables.read:read_table": "ncjax:read_table",
    "ncjax.tables.scaling:Scaler": "ncjax.storage.upgrades.names:Attributes",
    "ncjax.tables.schema:Feature": "ncjax.tabular.columns.schema:Feature",
    "ncjax.training.fit:DivergenceError": "ncjax:DivergenceError",
    "ncjax.training.folds:Split": "ncjax.engines.sweeps.splits:Split",
    "ncjax.training.linear_path:LinearPath": "ncjax.theory.linear_path:LinearPath",
    "ncjax.training.results:Sweep": "ncjax:Sweep",
    "ncjax.training.stated:OptimiserSettings": "ncjax.training.optimizers:OptimiserSettings",
    "ncjax.training.stated:_make": "ncjax.training.optimizers:_make",
    "ncjax.training.stated:adamw": "ncjax:adamw",
    "ncjax.training.stated:sgd": "ncjax:sgd",
}
# That module is still there, and takes `pickled_name` as its `__getattr__`.
IN_LOSSES = {
    "ncjax.theory.losses:_built_in": "ncjax.theory.losses:LOSSES",
    "ncjax.theory.losses:_squared": "ncjax.theory.losses:SQUARED.value",
    "ncjax.theory.losses:_residual": "ncjax.theory.losses:SQUARED.gradient",
    "ncjax.theory.losses:_cross_entropy": "ncjax.theory.losses:CROSS_ENTROPY.value",
    "ncjax.theory.losses:_cross_entropy_gradient": "ncjax.theory.losses:CROSS_ENTROPY.gradient",
    "ncjax.theory.losses:_softmax": "ncjax.theory.losses:CROSS_ENTROPY.inverse_link",
    "ncjax.theory.losses:_kullback_leibler": "ncjax.theory.losses:CROSS_ENTROPY.divergence",
    "ncjax.theory.losses:_poisson": "ncjax.theory.losses:POISSON.value",
    "ncjax.theory.losses:_poisson_gradient": "ncjax.theory.losses:POISSON.gradient",
    "ncjax.theory.losses:_exp": "ncjax.theory.losses:POISSON.inverse_link",
    "ncjax.theory.losses:_poisson_divergence": "ncjax.theory.losses:POISSON.divergence",
}


class Attributes:
    """Stands for a private class in a pickle of formats 1 to 3. Only its attributes are ever read."""


def pickled_name(module: str, name: str) -> Any:
    """What a pickle means by `name` in `module`."""
    then = f"{module}:{name}"
    today = IN_FORMER_MODULES.get(then) or IN_LOSSES.get(then)
    if today is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return pkgutil.resolve_name(today)


def leave_former_modules() -> None:
    """Put an empty module in `sys.modules` under each former name, and under each former package above it."""
    modules = {name.partition(":")[0] for name in IN_FORMER_MODULES}
    still_there = {"ncjax", "ncjax.family", "ncjax.plot", "ncjax.training"}
    packages = {module.rpartition(".")[0] for module in modules} - still_there
    for name in modules | packages:
        module = ModuleType(name)
        vars(module)["__getattr__"] = functools.partial(pickled_name, name)
        sys.modules[name] = module
