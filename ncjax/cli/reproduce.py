"""`ncjax reproduce`."""

import importlib
import io
from pathlib import Path
from typing import Literal

from ncjax.cli.formats import as_json
from ncjax.cli.output import check_outputs, deliver
from ncjax.cli.terminal import show, tell
from ncjax.storage.atomic import write_atomically
from ncjax.studies.papers import EXPERIMENTS

# These use no bundled set, or show both scalings side by side.
UNSCALED = ("bounds", "covariance", "best-strength", "active-learning", "deep", "runaway")


def reproduce(
    name: str | None = None,
    /,
    *,
    out: Path = Path("results"),
    quick: bool = False,
    scaling: Literal["standard", "unit"] | None = None,
    checkpoint: Path | None = None,
    json: bool = False,
    data: Path | None = None,
) -> None:
    """Rerun a result of the papers, and write NAME.csv and NAME.png.

    Args:
        name: The experiment. Without one, list them.
        out: The folder to write to.
        quick: A short run that shows the experiment working, not its result.
        scaling: Standardise the bundled sets' inputs (the default), or map them to [0, 1].
        checkpoint: A folder from which the same command resumes.
        json: Print JSON.
        data: For deep, the folder of Fashion-MNIST's four .gz files; by default where Debian installs them.
    """
    if name is None:
        rows = [{"name": name, "cost": cost, "shows": shows} for name, (shows, cost) in EXPERIMENTS.items()]
        lines = ["{name:<17}{cost:>7}  {shows}".format(**row) for row in rows]
        note = "Times are a full run's CPU time.\n"
        show(as_json(rows) if json else "\n".join([*lines, "", note]))
        return
    if name not in EXPERIMENTS:
        raise ValueError(f"there is no experiment {name!r}; choose from {', '.join(EXPERIMENTS)}")
    if scaling and name in UNSCALED:
        raise ValueError(f"--scaling does not apply to {name}, which chooses its own inputs")
    if data and (name != "deep" or quick):
        raise ValueError("--data is for the full run of deep; the others, and --quick, bring their own")
    out.mkdir(parents=True, exist_ok=True)
    table_path = out / f"{name}.csv"
    figure_path = out / f"{name}.png"
    check_outputs(table_path, figure_path)
    from ncjax.studies.papers.common import Options

    experiment = importlib.import_module(f"ncjax.studies.papers.{name.replace('-', '_')}")
    report = experiment.run(
        Options(quick=quick, scaling=scaling, checkpoint=checkpoint and checkpoint / name, data=data)
    )
    deliver(report.table, table_path, json=False)
    picture = io.BytesIO()
    report.figure.savefig(picture, format="png", dpi=130)
    write_atomically(figure_path, picture.getvalue())
    show(as_json(report.table) if json else f"{report.text}\n")
    tell(f"wrote {out / name}.csv and .png" + (" from a quick run, not the full protocol" if quick else ""))
