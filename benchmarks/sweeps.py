"""Many small ensembles trained by per-pattern SGD, in ncjax and as each peer's own user would write it.

Every contender shuffles each epoch, and reports its runs' mean test loss on the first fold. Peers are timed on
runs of that fold alone, spread over the strengths, as all runs cost them the same.
"""

import ctypes
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import compile_c, cores

RATE = 0.1


@dataclass(frozen=True)
class Work:
    dataset: str
    members: int
    hidden: int
    strengths: int
    folds: int
    trials: int
    epochs: int
    rows: int = 700
    inputs: int | None = None  # the first so many columns

    @property
    def runs(self):
        return self.strengths * self.folds * self.trials

    def data(self):
        from ncjax import datasets

        x, y = getattr(datasets, self.dataset)()
        rows = np.resize(np.random.default_rng(0).permutation(len(x)), self.rows)
        x = x[:, : self.inputs]
        x = np.nan_to_num((x - np.nanmean(x, 0)) / np.nanstd(x, 0))
        parts = np.array_split(np.arange(self.rows), 5)
        folds = [(np.concatenate(parts[:i] + parts[i + 1 :]), parts[i]) for i in range(self.folds)]
        return x[rows].astype(np.float32), y[rows].astype(np.float32), folds


SMALL = Work("breast_cancer", members=2, hidden=5, strengths=21, folds=5, trials=40, epochs=100)
LARGE = Work("phoneme", members=20, hidden=6, strengths=8, folds=4, trials=8, epochs=60, rows=1350)
THIRD = Work("heart", members=8, hidden=10, strengths=8, folds=4, trials=8, epochs=200)
NARROW = Work("heart", members=12, hidden=4, strengths=8, folds=4, trials=8, epochs=400, inputs=7)
EVERY_SHAPE = (SMALL, NARROW, LARGE, THIRD)


class Peer:
    """What a peer starts from for `n_runs` runs, with runs first in each array of weights."""

    def __init__(self, work, n_runs):
        self.x, self.y, ((train, self.test), *_) = work.data()
        rng, m, h = np.random.default_rng(0), work.members, work.hidden
        shapes = (m, self.x.shape[1], h), (m, h), (m, h), (m,)
        self.weights = [rng.uniform(-0.5, 0.5, (n_runs, *shape)).astype(np.float32) for shape in shapes]
        self.lams = ((np.arange(n_runs) + 0.5) / n_runs).astype(np.float32)
        self.order = np.concatenate([rng.permutation(train) for _ in range(work.epochs)]).astype(np.int32)

    def loss(self, weights):
        w1, b1, w2, b2 = map(np.asarray, weights)
        hidden = 1 / (1 + np.exp(-(self.x[self.test] @ w1 + b1[:, :, None])))
        f = 1 / (1 + np.exp(-((hidden @ w2[..., None])[..., 0] + b2[..., None])))
        return float(np.mean((f.mean(1) - self.y[self.test]) ** 2))

    def in_blocks(self, train, size, n_blocks=None):
        """`train(weights, lams)` on blocks of runs, from a thread a core."""
        blocks = [slice(i, i + size) for i in range(0, len(self.lams), size)][:n_blocks]
        with ThreadPoolExecutor(cores()) as pool:
            trained = list(pool.map(lambda runs: train([w[runs] for w in self.weights], self.lams[runs]), blocks))
        return [np.concatenate(parts) for parts in zip(*trained, strict=True)]


def ours(work, engine="auto"):
    import jax

    import ncjax

    x, y, folds = work.data()
    member = ncjax.MLP((work.hidden,), "sigmoid", "sigmoid", 0.5)
    recipe = ncjax.Recipe(
        member=member, n_members=work.members, optimizer=ncjax.sgd(RATE), epochs=work.epochs, batch_size=1
    )
    sweep, key, lams = ncjax.sweep, jax.random.key(0), np.linspace(0, 1, work.strengths)
    return (
        lambda: sweep(key, recipe, x, y, lams, folds=folds, trials=work.trials, engine=engine).test_loss[:, 0].mean(),
        1,
    )


def plain_jax(work, block_sizes):
    import jax

    peer = Peer(work, cores() * max(block_sizes))

    def loss(weights, x, y, lam):
        w1, b1, w2, b2 = weights
        f = jax.nn.sigmoid((jax.nn.sigmoid(x @ w1 + b1) * w2).sum(1) + b2)
        return work.members / 2 * ((1 - lam) * ((f - y) ** 2).mean() + lam * (f.mean() - y) ** 2)

    def one_run(weights, lam, x, y):
        def step(weights, row):
            return [w - RATE * g for w, g in zip(weights, jax.grad(loss)(weights, *row, lam), strict=True)], None

        return jax.lax.scan(step, weights, (x, y))[0]

    compiled = jax.jit(jax.vmap(one_run, (0, 0, None, None)))

    def train(order):
        return lambda weights, lams: jax.device_get(compiled(weights, lams, peer.x[order], peer.y[order]))

    def seconds_a_run(size):
        times = []
        for _ in range(4):
            started = time.perf_counter()
            peer.in_blocks(train(peer.order[:2000]), size, cores())
            times.append(time.perf_counter() - started)
        return min(times) / size

    best = min(block_sizes, key=seconds_a_run)
    return lambda: peer.loss(peer.in_blocks(train(peer.order), best)), len(peer.lams) / work.runs


def plain_c(work, *flags):
    """At its best width."""

    def seconds(lanes):
        call, share = c_at_width(replace(work, epochs=max(1, work.epochs // 10)), lanes, flags)
        return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=3)) / share

    return c_at_width(work, min((8, 16, 32, 64), key=seconds), flags)


def c_at_width(work, lanes, flags):
    peer = Peer(work, -(-work.runs // (lanes * cores())) * lanes * cores())
    library = compile_c("lanes.c", *flags, M=work.members, INPUTS=peer.x.shape[1], HIDDEN=work.hidden, LANES=lanes)

    def train(weights, lams):
        packed = np.concatenate([w.reshape(lanes, -1).T for w in weights]).copy(order="C")
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (packed, lams, peer.x, peer.y, peer.order)]
        library.train(*pointers, len(peer.order), ctypes.c_float(RATE))
        parts = np.split(packed, np.cumsum([w[0].size for w in weights])[:-1])
        return [part.T.reshape(w.shape) for part, w in zip(parts, weights, strict=True)]

    return lambda: peer.loss([w[::8] for w in peer.in_blocks(train, lanes)]), len(peer.lams) / work.runs


def torch_batched(work):
    """All runs of one fold and their members in each operation."""
    import torch

    peer = Peer(work, work.runs // work.folds)
    x, y, lams = map(torch.from_numpy, (peer.x, peer.y, peer.lams))

    def call():
        w1, b1, w2, b2 = weights = [torch.tensor(w, requires_grad=True) for w in peer.weights]
        optimizer = torch.optim.SGD(weights, RATE, fused=True)
        for row in peer.order.tolist():
            f = torch.sigmoid((torch.sigmoid((x[row, :, None] * w1).sum(2) + b1) * w2).sum(2) + b2)
            losses = (1 - lams) * ((f - y[row]) ** 2).mean(1) + lams * (f.mean(1) - y[row]) ** 2
            optimizer.zero_grad()
            (work.members / 2 * losses.sum()).backward()
            optimizer.step()
        return peer.loss([w.detach() for w in weights])

    return call, 1 / work.folds


def torch_modules(work):
    """One run on one core, credited with a run on every core."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    peer = Peer(work, 1)
    x, y, lam = torch.from_numpy(peer.x), torch.from_numpy(peer.y), float(peer.lams[0])

    def call():
        members = nn.ModuleList()
        for w1, b1, w2, b2 in zip(*(w[0] for w in peer.weights), strict=True):
            members.append(nn.Sequential(nn.Linear(*w1.shape), nn.Sigmoid(), nn.Linear(work.hidden, 1), nn.Sigmoid()))
            for parameter, values in zip(members[-1].parameters(), (w1.T, b1, w2[None], b2[None]), strict=True):
                parameter.data = torch.tensor(values).contiguous()
        optimizer = torch.optim.SGD(members.parameters(), RATE)
        for row in peer.order.tolist():
            f = torch.cat([member(x[row]) for member in members])
            optimizer.zero_grad()
            (work.members / 2 * ((1 - lam) * ((f - y[row]) ** 2).mean() + lam * (f.mean() - y[row]) ** 2)).backward()
            optimizer.step()
        trained = [(m[0].weight.T, m[0].bias, m[2].weight[0], m[2].bias[0]) for m in members]
        return peer.loss([torch.stack(parts).detach()[None] for parts in zip(*trained, strict=True)])

    return call, cores() / work.runs
