import numpy as np

import ncjax

RNG = np.random.default_rng(0)
Z, NOISE = RNG.normal(size=(4000, 10)), RNG.normal(size=4000)
T = 2 * Z[:, 0] + np.sin(2 * Z[:, 1]) + Z[:, 2] * Z[:, 3]
ONE_SETTING = {"member": ncjax.TabularMLP((2,)), "strength": 0.5, "cv": 2}  # where reading the table is the subject


def regressor(**changes):
    return ncjax.NCRegressor(**{"n_members": 4, "steps": 400, "cv": 3, "random_state": 0} | changes)


def error(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


def covered(model, x, y):
    low, high = model.predict_interval(x).T
    return (low <= y) & (y <= high)
