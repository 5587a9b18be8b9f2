"""2003 §2.3 saw error run away before its bound, and asked whether that point can be characterised.

Each module is one step of the answer. It draws its panels, and gives its rows of the table and what to print.
"""

import pandas as pd

from ncjax.studies.papers.common import Options, Report, as_text, panels
from ncjax.studies.papers.runaway import linear, race, trap, votes


def run(options: Options) -> Report:
    """Run the four steps, on one figure."""
    figure, axes = panels(3, 3)
    parts = {
        "linear": linear.run(options, axes[0, 0]),
        "votes": votes.run(options, axes[0, 1]),
        "trap": trap.run(options, axes[1:]),
        "race": race.run(options, axes[0, 2]),
    }
    table = pd.concat(rows.assign(part=name) for name, (rows, _) in parts.items())
    text = [f"{title}\n{as_text(shown)}" for _, findings in parts.values() for title, shown in findings.items()]
    return Report(table[["part", *table.columns.drop("part")]], figure, "\n\n".join(text))
