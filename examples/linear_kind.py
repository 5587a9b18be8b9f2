"""A kind of estimator member, with linear members, as it would be written in `ncjax/tabular/estimators/kinds/`.

Its line in `SETTINGS` would be `Linear(strength=0.0, batch_size=64)`. It is then scored, blended, checkpointed and
saved like the others. A kind of tree subclasses `Trees` instead, and writes only `grow`.
"""

import math
from dataclasses import dataclass

import jax

import ncjax
from ncjax.tabular.estimators.kinds.setting import Setting


@dataclass(frozen=True, kw_only=True)
class Linear(Setting):
    kind = "linear"

    batch_size: int

    def fit(self, table, steps, row_sets, report):
        recipe = ncjax.Recipe(
            member=ncjax.MLP(hidden=()),
            n_members=table.n_members,
            n_outputs=table.targets.n_outputs,
            loss=table.targets.objective.loss,
            combiner=table.targets.objective.combiner,
            optimizer=ncjax.adamw(table.learning_rate),
            batch_size=self.batch_size,
            epochs=math.ceil(steps * self.batch_size / len(table.x)),
        )
        key = jax.random.key(table.seed)
        y = table.targets.scaled()
        models = []
        for rows in row_sets:
            model = ncjax.fit(key, recipe, table.x[rows], y[rows], self.strength, sample_weight=table.weight[rows])
            models.append(model)
            report(len(models) / len(row_sets))
        return models
