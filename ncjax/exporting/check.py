"""The check that a file passes before it is put in place: in ONNX Runtime it must give what the model gives."""

from typing import Any, NamedTuple

import numpy as np
import onnxruntime


class Expected(NamedTuple):
    """What the model gives for one output, and how far the file may be from that."""

    values: np.ndarray
    margin: Any
    excused: float = 0.0  # the share of the values that may be further


class Trial(NamedTuple):
    """Made-up inputs, and what is expected of the outputs, by their names."""

    inputs: dict[str, np.ndarray]
    outputs: dict[str, Expected]


def check_file(content: bytes, trial: Trial) -> None:
    """Raise unless every output is as expected."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    outputs = map(np.asarray, session.run(list(trial.outputs), trial.inputs))
    for (name, (values, margin, excused)), output in zip(trial.outputs.items(), outputs, strict=True):
        if output.shape != values.shape or np.mean(~np.isclose(output, values, rtol=0, atol=margin)) > excused:
            raise ValueError(
                f"on made-up rows, ONNX Runtime {onnxruntime.__version__} did not give the model's own {name!r}, so "
                "nothing was written"
            )
