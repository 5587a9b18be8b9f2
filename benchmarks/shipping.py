"""An exported file beside the saved model, drift's false alarms, and what the gap between two dates is worth."""

import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import ncjax
from benchmarks.harness import in_turns
from benchmarks.public_tables import REPORTED, load_table
from ncjax.tabular.columns.schema import describe_columns, first_slots
from ncjax.tabular.columns.values import as_floats
from ncjax.tabular.estimators.distributions import Distributions
from ncjax.tabular.estimators.drift import find_changes

FIRST_PREDICTIONS = {
    "file": "import onnxruntime; onnxruntime.InferenceSession('model.onnx').run(None, row)",
    "model": "import ncjax; ncjax.load('model.ncjax').predict(row)",
}
N_BATCHES = 100


def raw_inputs(session, model, x):
    numbers = model._read(x)  # as some are written as text
    inputs = {}
    for given, (feature, slot) in zip(session.get_inputs(), first_slots(model.features_), strict=True):
        column = x[feature.name]
        if given.type == "tensor(string)":
            inputs[given.name] = column.fillna("").astype(str).to_numpy(object)[:, None]
        else:
            inputs[given.name] = (column.to_numpy(float) if feature.from_numbers else numbers[:, slot])[:, None]
    return inputs


def first_prediction(kind, row, folder):
    """The seconds and the peak megabytes of a new process that predicts one row. It needs Linux."""
    Path(folder, "row").write_bytes(pickle.dumps(row))
    code = f"import pickle; row = pickle.load(open('row', 'rb')); {FIRST_PREDICTIONS[kind]}"
    code += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    started = time.perf_counter()
    peak = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, check=True).stdout
    return time.perf_counter() - started, int(peak) / 1024


def beside_the_model(source, folder):
    import onnxruntime

    x, y = load_table(source)
    model = (ncjax.NCClassifier if source.classifies else ncjax.NCRegressor)(random_state=0).fit(x[::2], y[::2])
    ncjax.save(model, Path(folder, "model.ncjax"))
    ncjax.export(model, Path(folder, "model.onnx"), coverage=None if source.classifies else 0.9)
    session = onnxruntime.InferenceSession(Path(folder, "model.onnx"))
    x = x[:5000]
    batch = raw_inputs(session, model, x)
    outputs = session.run(None, batch)
    if source.classifies:
        errors = np.abs(outputs[1] - model.predict_proba(x)).max(1)
    else:
        expected = np.column_stack([model.predict(x), model.predict_interval(x)])
        errors = np.abs(np.column_stack(outputs) - expected).max(1) / y.std()
    first_row = x[:1]
    row = raw_inputs(session, model, first_row)
    found = {"largest error": errors.max()}
    for kind, given in {"file": row, "model": first_row.to_dict("records")}.items():
        found[f"first, s: {kind}"], found[f"MB: {kind}"] = min(first_prediction(kind, given, folder) for _ in range(2))
    times = in_turns([lambda: session.run(None, row), lambda: model.predict(first_row)], time.perf_counter, 50)
    found["a row, ms: file"], found["a row, ms: model"] = 1e3 * np.array(times)
    times = in_turns([lambda: session.run(None, batch), lambda: model.predict(x)], time.perf_counter, 3)
    found["in a batch, µs: file"], found["in a batch, µs: model"] = 1e6 * np.array(times) / len(x)
    return found


def false_alarms(source, n_rows, rng):
    """The share of batches that have a column named. Each is drawn from the table, as its own training rows are."""
    x, _ = load_table(source)
    features = describe_columns(x)
    values = as_floats(features, x, by_name=False)
    alarms = []
    for _ in range(N_BATCHES):
        rows = values[rng.integers(len(x), size=len(x) // 2)]
        training = Distributions.of(features, rows, np.ones(len(rows)), time_slots=[])
        changes = find_changes([training], features, values[rng.integers(len(x), size=n_rows)])
        alarms.append(any(change.drifted for change in changes))
    return np.mean(alarms)


def share_named(shift, n_rows, rng):
    """The share of batches whose first column is named, when so much of it has moved to above its median."""
    x = pd.DataFrame(rng.normal(size=(2000, 10))).add_prefix("x")
    features = describe_columns(x)
    training = Distributions.of(features, x.to_numpy(), np.ones(len(x)), time_slots=[])
    named = []
    for _ in range(N_BATCHES):
        rows = rng.normal(size=(n_rows, 10))
        rows[:, 0] = np.abs(rows[:, 0]) * np.where(rng.random(n_rows) < 0.5 + shift, 1, -1)
        named.append(find_changes([training], features, rows)[0].drifted)
    return np.mean(named)


def orders_auc(rng):
    """Made-up orders over three years, of which those that came slowly are more often sent back."""
    ordered = pd.Timestamp("2022") + pd.to_timedelta(rng.integers(0, 1095, 8000), "D")
    wait = rng.gamma(3, 2, 8000).round()
    price = rng.normal(size=8000)
    x = pd.DataFrame({"ordered": ordered, "came": ordered + pd.to_timedelta(wait, "D"), "price": price})
    risk = 0.3 * (wait - 6) + 0.7 * price - 1
    y = risk + rng.logistic(size=8000) > 0

    def auc():
        model = ncjax.NCClassifier(random_state=0).fit(x[:4000], y[:4000])
        return roc_auc_score(y[4000:], model.predict_proba(x[4000:])[:, 1])

    with mock.patch("ncjax.tabular.estimators.plan.with_gaps", lambda features, values: features):
        without = auc()
    return {"without the gap": without, "with it": auc(), "the true risk": roc_auc_score(y[4000:], risk[4000:])}


def main():
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(0)
    print("AUC on orders:", ", ".join(f"{name} {auc:.3f}" for name, auc in orders_auc(rng).items()))
    with tempfile.TemporaryDirectory() as folder:
        table = pd.DataFrame({name: beside_the_model(source, folder) for name, source in REPORTED.items()}).T
    for measure in "first, s", "MB", "a row, ms", "in a batch, µs":
        table[f"{measure}: ratio"] = table[f"{measure}: file"] / table[f"{measure}: model"]
    print(table.agg(["median", "min", "max"]).T.sort_index().to_string(float_format="{:.3g}".format))
    for n_rows in 50, 50_000:
        shares = [false_alarms(source, n_rows, rng) for source in REPORTED.values()]
        print(f"false alarms in batches of {n_rows:,}: {np.mean(shares):.1%}, and at most {max(shares):.0%} on a table")
    for shift in 0.1, 0.2, 0.3, 0.4:
        print(
            f"a shift of {shift} in one of 10 columns is named in {share_named(shift, 50, rng):.0%} of 50-row batches"
        )
