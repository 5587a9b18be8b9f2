"""`ncjax export`."""

from pathlib import Path

from ncjax.cli.arguments import check_shares
from ncjax.cli.formats import as_json
from ncjax.cli.output import check_ending, check_outputs
from ncjax.cli.terminal import show, tell
from ncjax.runtime.messages import noted_warnings, printable, warn
from ncjax.storage.atomic import is_stream


def export(model: Path, file: Path, /, *, interval: float | None = None, json: bool = False) -> None:
    """Write a saved model as one ONNX file, which runs without ncjax.

    Args:
        model: A file from `ncjax fit --out`, or from `ncjax.save`.
        file: Where to write, as .onnx.
        interval: For regression, add the outputs lower and upper, with this coverage, such as 0.9.
        json: Print JSON.
    """
    check_outputs(file, inputs=(model,))
    check_ending(file, (".onnx",), "an export is an .onnx file")
    if is_stream(file):
        raise ValueError(f"cannot write {file}: an export is a file, and this command prints its inputs and outputs")
    check_shares(interval=interval)
    import ncjax
    from ncjax.exporting.export import write_graph
    from ncjax.storage.saved import load_with_notes

    loaded, notes = load_with_notes(model)
    missing = list(notes.get("missing", ()))
    if isinstance(loaded, ncjax.Sweep):
        raise ValueError(f"{model} holds a sweep: in Python, export one of its models")
    if interval is not None and not isinstance(loaded, ncjax.NCRegressor):
        raise ValueError(f"--interval is for a regressor, and {model} holds none")
    try:
        signature = write_graph(loaded, file, coverage=interval, notes={"missing": missing} if missing else {})
    except ModuleNotFoundError as error:  # the extra is not installed
        raise ValueError(str(error)) from error
    if missing:
        warn(f'the file does not know the fit\'s --missing values, {missing}: send it NaN or "" for those')
    if json:
        show(as_json(signature | {"warnings": noted_warnings()}))
    else:
        for role, types in signature.items():
            show(f"{role.title()}:\n" + "".join(f"  {printable(name)}: {kind}\n" for name, kind in types.items()))
    tell(f"saved {file}")
