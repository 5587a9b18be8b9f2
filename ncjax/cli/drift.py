"""`ncjax drift`."""

from pathlib import Path

from ncjax.cli.arguments import AUTOMATIC
from ncjax.cli.formats import as_json
from ncjax.cli.terminal import show
from ncjax.runtime.messages import noted_warnings
from ncjax.tabular.reader.options import Options


def drift(model: Path, data: Path, /, *, json: bool = False, reading: Options = AUTOMATIC) -> None:
    """Say which columns of new rows have drifted from the training rows. It needs no labels.

    Args:
        model: A file from `ncjax fit --out`.
        data: A table with the model's columns, in any order.
        json: Print JSON.
        reading: How to read the table.
    """
    from ncjax.cli.saved import Saved
    from ncjax.tabular.evaluation import words
    from ncjax.tabular.evaluation.text import drift_lines

    saved = Saved.load(model)
    table = saved.used_columns(saved.read(data, reading, others=(), categories={}))
    found = saved.estimator.drift(table)
    if json:
        show(as_json({"rows": len(table), "drift": found.reset_index(), "warnings": noted_warnings()}))
    else:
        show("\n".join([*drift_lines(found, is_classifier=bool(saved.classes)), words.drift(found), ""]))
