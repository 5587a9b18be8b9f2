"""The estimators' defaults beside CatBoost's, LightGBM's and RealMLP's, on twenty public tables.

The peers are slow, so their test losses are stored in `peer_losses.csv`, with their versions. Any that is missing
there is measured and added. Times are never stored: `first_fit` races ours against CatBoost's in one run.
"""

import importlib.metadata
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.public_tables import REPORTED, load_table

STORED = Path(__file__).with_name("peer_losses.csv")
SPLITS = 3
PEERS = {"catboost": SPLITS, "lightgbm": SPLITS, "pytabkit": 1}  # RealMLP takes minutes a fit, so it gets one split
TOO_SLOW = {("pytabkit", name) for name in ("lending_club", "wages_1988", "casp", "compactiv")}


def split(name, seed):
    """`x, x_test, y, y_test`, with a fifth of the rows to test on."""
    x, y = load_table(source := REPORTED[name])
    y = np.unique(y, return_inverse=True)[1] if source.classifies else y.to_numpy(float)
    return train_test_split(x, y, test_size=0.2, random_state=seed, stratify=y if source.classifies else None)


def make(package, classifies, x, seed, **changes):
    """A package's estimator at its defaults, and the function that gives it a table as it wants one."""
    kind, text = "Classifier" if classifies else "Regressor", list(x.select_dtypes(exclude="number"))
    module = importlib.import_module(package)
    if package == "ncjax":
        return getattr(module, f"NC{kind}")(random_state=seed, **changes), lambda table: table
    if package == "catboost":
        model = getattr(module, f"CatBoost{kind}")(
            cat_features=text, random_seed=seed, verbose=0, allow_writing_files=False
        )
        return model, lambda table: table.fillna(dict.fromkeys(text, "none"))
    types = {name: pd.CategoricalDtype(sorted(x[name].dropna().unique())) for name in text}

    def with_categories(table):
        known = {name: table[name].where(table[name].isin(own.categories)) for name, own in types.items()}
        return table.assign(**known).astype(types)

    if package == "lightgbm":
        return getattr(module, f"LGBM{kind}")(random_state=seed, verbose=-1), with_categories
    medians = x.median(numeric_only=True)  # RealMLP takes no missing number
    return getattr(module, f"RealMLP_TD_{kind}")(random_state=seed), lambda table: with_categories(
        table.fillna(medians)
    )


def measure(package, name, seed, **changes):
    """The test loss, and for our regressor whether each test row is in its 90% interval, by rising prediction."""
    (x, x_test, y, y_test), classifies = split(name, seed), REPORTED[name].classifies
    model, prepared = make(package, classifies, x, seed, **changes)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(prepared(x), y)
        if classifies:
            return log_loss(y_test, model.predict_proba(prepared(x_test)), labels=np.unique(y)), None
        predictions, covered = model.predict(prepared(x_test)), None
        if package == "ncjax":
            low, high = model.predict_interval(x_test).T
            covered = ((low <= y_test) & (y_test <= high))[np.argsort(predictions)]
    return mean_squared_error(y_test, predictions), covered


def peer_losses(peers=PEERS):
    stored = pd.read_csv(STORED).to_dict("records") if STORED.exists() else []
    done = {(row["model"], row["table"], row["split"]) for row in stored}
    for package, n_splits in peers.items():
        for name, seed in ((name, seed) for name in REPORTED for seed in range(n_splits)):
            if (package, name, seed) not in done and (package, name) not in TOO_SLOW:
                loss, version = measure(package, name, seed)[0], importlib.metadata.version(package)
                stored.append({"model": package, "version": version, "table": name, "split": seed, "loss": loss})
                pd.DataFrame(stored).to_csv(STORED, index=False, float_format="%.6g")
    return pd.DataFrame(stored)


def our_results(name):
    """The losses at the defaults and at strength 0, and the intervals' coverage overall and by tenth."""
    losses, tenths = [], []
    for seed in range(SPLITS):
        loss, covered = measure("ncjax", name, seed)
        at_0 = measure("ncjax", name, seed, strength=0.0)[0]
        losses += [
            {"model": model, "table": name, "split": seed, "loss": own}
            for model, own in (("ncjax", loss), ("strength 0", at_0))
        ]
        tenths += [] if covered is None else [np.array_split(covered, 10)]
    by_tenth = [np.concatenate(parts).mean() for parts in zip(*tenths, strict=True)]
    return losses, {"covered": np.mean(by_tenth), "worst tenth": min(by_tenth)} if tenths else {}


def main():
    peers, ours = peer_losses(), {name: our_results(name) for name in REPORTED}
    runs = pd.concat([peers, *(pd.DataFrame(losses) for losses, _ in ours.values())])
    losses = runs.pivot_table("loss", ["table", "split"], "model", sort=False)
    table = pd.DataFrame({"our loss": losses.ncjax.groupby("table", sort=False).mean()})
    for model in ("strength 0", *PEERS):  # on the splits that both have
        means = losses[["ncjax", model]].dropna().groupby("table", sort=False).mean()
        table[f"over {model}"] = means.ncjax / means[model]
    logs, mixed = np.log(table.filter(like="over ")), [name for name, source in REPORTED.items() if source.mixed]
    table = table.join(pd.DataFrame({name: coverage for name, (_, coverage) in ours.items()}).T)
    for label, own in (("all", logs), ("all but car", logs.drop("car")), ("mixed", logs.loc[mixed])):
        table.loc[f"geometric mean, {label}"] = np.exp(own.mean())
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    print(
        "Peers:", ", ".join(f"{model} {version}" for model, version in peers.groupby("model").version.first().items())
    )
