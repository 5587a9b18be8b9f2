"""One ensemble of wider members trained by Adam. The strength is 0, as two of the peers have no other."""

import contextlib
import itertools
import logging
import os
import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks.harness import cores

ROWS, INPUTS, RATE = 8192, 20, 1e-3


@dataclass(frozen=True)
class Work:
    members: int
    width: int
    batch_size: int
    epochs: int

    @property
    def layers(self):
        return list(itertools.pairwise((INPUTS, self.width, self.width, 1)))

    @property
    def flops(self):
        """Three products a layer, and two for the first, which needs no gradient at its inputs."""
        return 2 * self.members * ROWS * self.epochs * (3 * sum(a * b for a, b in self.layers) - INPUTS * self.width)


MEDIUM, WIDE = Work(16, 64, 128, epochs=10), Work(8, 256, 256, epochs=5)


def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS + 1024, INPUTS)).astype(np.float32)
    y = (np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.5 * rng.normal(size=len(x))).astype(np.float32)
    return (x[:ROWS], y[:ROWS], x[ROWS:], lambda predictions: float(np.mean((np.ravel(predictions) - y[ROWS:]) ** 2)))


def ours(work):
    import jax

    from ncjax import MLP, Recipe, adamw, fit, predict

    x, y, x_test, loss = data()
    sizes = {"n_members": work.members, "epochs": work.epochs, "batch_size": work.batch_size}
    recipe = Recipe(member=MLP((work.width,) * 2), optimizer=adamw(RATE, weight_decay=0), **sizes)
    return lambda: loss(predict(fit(jax.random.key(0), recipe, x, y, 0.0), x_test)), 1


def torch_baddbmm(work):
    import torch

    *arrays, loss = data()
    x, y, x_test = map(torch.from_numpy, arrays)

    def forward(layers, a):
        a = a.expand(work.members, -1, -1)
        for i, (kernel, bias) in enumerate(layers):
            a = torch.baddbmm(bias, a.relu() if i else a, kernel)
        return a[..., 0]

    def call():
        torch.manual_seed(0)
        layers = [
            [
                torch.empty(work.members, rows, n_out).uniform_(-(n_in**-0.5), n_in**-0.5).requires_grad_()
                for rows in (n_in, 1)
            ]
            for n_in, n_out in work.layers
        ]
        optimizer = torch.optim.Adam(itertools.chain(*layers), RATE, fused=True)
        for _ in range(work.epochs):
            for rows in torch.randperm(ROWS).split(work.batch_size):
                optimizer.zero_grad()
                (((forward(layers, x[rows]) - y[rows]) ** 2).mean(1).sum() / 2).backward()
                optimizer.step()
        with torch.no_grad():
            return loss(forward(layers, x_test).mean(0).numpy())

    return call, 1


def torchensemble(work):
    import torch
    from torch import nn
    from torchensemble import VotingRegressor

    *arrays, loss = data()
    x, y, x_test = map(torch.from_numpy, arrays)
    logging.disable(logging.CRITICAL)

    def member():
        first, second, last = itertools.starmap(nn.Linear, work.layers)
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

    class Member(nn.Sequential):
        def __init__(self):
            super().__init__(member())

    def call():
        # Whole batches by index, as a loader that collates row by row would be most of the time.
        rows = torch.utils.data.TensorDataset(x, y[:, None])
        batches = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(rows), work.batch_size, False)
        model = VotingRegressor(Member, work.members, cuda=False)
        model.set_optimizer("Adam", lr=RATE, fused=True)
        with contextlib.redirect_stdout(None):
            model.fit(torch.utils.data.DataLoader(rows, None, sampler=batches), work.epochs, 10**9, save_model=False)
        return loss(model.predict(x_test).numpy())

    return call, 1


def scikit_learn(work):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor
    from sklearn.utils.parallel import Parallel, delayed

    x, y, x_test, loss = data()
    warnings.simplefilter("ignore", ConvergenceWarning)
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # the harness kills the workers; the tracker tidies up
    options = {"alpha": 0, "batch_size": work.batch_size, "learning_rate_init": RATE, "max_iter": work.epochs}

    def call():
        models = [
            MLPRegressor(hidden_layer_sizes=(work.width,) * 2, random_state=i, **options) for i in range(work.members)
        ]
        models = Parallel(cores())(delayed(model.fit)(x, y) for model in models)
        return loss(np.mean([model.predict(x_test) for model in models], 0))

    return call, 1


def matmul(work, size=2048):
    """As many operations as the fit, at the rate of large float32 products."""
    a = np.random.default_rng(0).normal(size=(size, size)).astype(np.float32)
    return lambda: np.nan * sum((a @ a)[0, 0] for _ in range(8)), 8 * 2 * size**3 / work.flops
