"""`ncjax drift`."""

from pathlib import Path

from ncjax.cli.arguments import AUTOMATIC, Column
from ncjax.cli.formats import as_json
from ncjax.cli.terminal import show
from ncjax.runtime.messages import noted_warnings
from ncjax.tabular.reader.options import Options


def drift(
    model: Path, data: Path, /, *, group: Column | None = None, json: bool = False, reading: Options = AUTOMATIC
) -> None:
    """Say which columns of new rows have drifted from the training rows. It needs no labels.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns, in any order.
        group: A column whose equal values mark rows that are not independent.
        json: Print JSON.
        reading: How to read the table.
    """
    from ncjax.cli.saved import Saved
    from ncjax.tabular.evaluation import words
    from ncjax.tabular.evaluation.text import drift_lines

    saved = Saved.load(model)
    table = saved.read(data, reading, others=[group] if group else [], categories={})
    found = saved.estimator.drift(saved.used_columns(table), groups=table[group] if group else None)
    if json:
        warnings = [*noted_warnings(), words.drift(found)] if found.drifted.any() else noted_warnings()
        show(as_json({"rows": len(table), "drift": found.reset_index(), "warnings": warnings}))
    else:
        show("\n".join([*drift_lines(found, is_classifier=bool(saved.classes)), words.drift(found), ""]))
