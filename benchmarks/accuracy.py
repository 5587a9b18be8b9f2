"""The estimators' defaults against scikit-learn's, on ten public tables with three 80/20 splits each."""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn import ensemble, neural_network
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ncjax
from benchmarks.public_tables import TABLES, load_table

PEERS = ("strength 0", "boosting", "MLP", "forest")


def encoded(model):
    text = make_column_selector(dtype_exclude="number")
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((one_hot, text), remainder=StandardScaler()), model)


def models(classifies, seed):
    kind = "Classifier" if classifies else "Regressor"
    ours, mlp = getattr(ncjax, f"NC{kind}"), getattr(neural_network, f"MLP{kind}")(random_state=seed)
    return {
        "ncjax": ours(random_state=seed),
        "strength 0": ours(strength=0.0, random_state=seed),
        "boosting": encoded(getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=seed)),
        "MLP": encoded(mlp if classifies else TransformedTargetRegressor(mlp, transformer=StandardScaler())),
        "forest": encoded(getattr(ensemble, f"RandomForest{kind}")(random_state=seed, n_jobs=-1)),
    }


def scores(name, seed):
    x, y, classifies = load_table(name)
    x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, random_state=seed, stratify=y if classifies else None)
    for label, model in models(classifies, seed).items():
        started = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the default MLP is the peer, converged or not
            model.fit(x, y)
        row = {"table": name, "model": label, "seconds": time.perf_counter() - started}
        if classifies:
            row["loss"] = log_loss(y_test, model.predict_proba(x_test), labels=model.classes_)
        else:
            row["loss"] = mean_squared_error(y_test, model.predict(x_test))
        if label == "ncjax":
            row["strength"] = model.strength_
            if not classifies:
                low, high = model.predict_interval(x_test).T
                row["coverage"] = np.mean((low <= y_test) & (y_test <= high))
        yield row


def main():
    runs = pd.DataFrame(row for name in TABLES for seed in range(3) for row in scores(name, seed))
    losses, seconds = (runs.pivot_table(value, "table", "model", sort=False) for value in ("loss", "seconds"))
    ratios = losses[list(PEERS)].rdiv(losses.ncjax, axis=0)
    ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
    ours = runs[runs.model == "ncjax"].groupby("table", sort=False).agg({"strength": list, "coverage": "mean"})
    for title, table in (
        ("Mean test loss", losses),
        ("ncjax's loss over each peer's", ratios),
        ("Seconds a fit", seconds),
        ("Chosen strengths, and the coverage of 90% intervals", ours),
    ):
        print(f"{title}\n{table.to_string(float_format='{:.4g}'.format)}\n")
