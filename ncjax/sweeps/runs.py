"""Many runs on sets of rows: how they are divided, trained, stored and put together again."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.data.checks import as_numbers
from ncjax.data.rows import Rows
from ncjax.data.splits import Split
from ncjax.engines import choose_engine, engine_named
from ncjax.engines.native.draws import fold_in
from ncjax.engines.protocol import Engine, Starts, Work
from ncjax.fitting.checkpoint import Checkpoint, open_checkpoint
from ncjax.fitting.fingerprint import recipe_fingerprint, require_the_same_call
from ncjax.runtime.keys import Key
from ncjax.runtime.machine import count_workers, outside_mesh, usable_devices
from ncjax.runtime.memory import require_memory
from ncjax.runtime.processes import from_every_process
from ncjax.runtime.progress import Report, silent
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.storage import PathLike, digest_of
from ncjax.sweeps.folds import Fold, Folds
from ncjax.sweeps.groups import Group, Scores, blank_results
from ncjax.sweeps.scheduler import train_groups
from ncjax.training.metrics import Metrics, gather_metrics
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe
from ncjax.training.unlabelled import refuse_disagreement

BLOCKS_A_GROUP = 16  # with early stopping, a group's live runs are repacked together
SCORE_BYTES = 100  # a run

Place = tuple[int, int]  # of a group: its fold, and its first run within the fold
Outcome = tuple[Scores, list[np.ndarray]]  # a finished group's scores and models' leaves, for any process to read


class Runs(NamedTuple):
    """Trained runs. Each array is `(strengths, splits, trials)`."""

    scores: Scores  # only "diverged" and "best_epoch" if no rows were held out
    models: Any  # an object array, or None unless they were kept
    preprocessors: Any  # each split's, likewise
    engine: str


class Plan(NamedTuple):
    """How a fold's runs are divided. A checkpoint keeps it, so that they resume in the same blocks."""

    engine: str
    width: int  # runs a block
    group: int  # runs a group, the unit that is checkpointed and given to a process


@dataclass(frozen=True)
class _Study:
    """The runs of every fold. Within a fold, run r has strength r // trials and trial r % trials."""

    folds: Folds
    work: Work
    strengths: np.ndarray
    step_scales: np.ndarray
    trials: int
    keep_models: bool
    kept: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # a fold's preprocessor, and its models' structure

    def check_memory(self, engine: Engine, plan: Plan) -> None:
        n_folds, n_runs, n_blocks = len(self.folds.splits), self.work.n_runs, 2 * count_workers()
        runs_in_flight = min(n_blocks * plan.width + plan.group, plan.width + n_runs * n_folds)
        folds_in_flight = min(n_folds, 1 + ceil_div(n_blocks, ceil_div(n_runs, plan.width)))
        needed = runs_in_flight * self.work.run_bytes + 2 * folds_in_flight * count_bytes(self.folds.prepare(0).data)
        # What the engine adds is held only while a worker has the block, or while this thread starts or finishes one.
        at_work = min(n_runs * n_folds + plan.width - 1, (count_workers() + 1) * plan.width)
        needed += at_work * (engine.memory(self.work) - self.work.run_bytes)
        require_memory(needed, "n_members, the member's width, batch_size or the rows", usable_devices()[0])
        kept = count_bytes((self.work.state.params, self.work.state.shared_params)) if self.keep_models else 0
        require_memory(n_runs * n_folds * (SCORE_BYTES + kept), "the strengths, folds or trials, or do not keep_models")

    def fingerprint(self) -> dict[str, Any]:
        return (self.folds.fingerprint() | recipe_fingerprint(self.work.recipe, self.work.rows, self.work.metrics)) | {
            "call": "sweep",
            "strengths": digest_of(self.strengths),
            "step_scale": digest_of(self.step_scales),
            "trials": int(self.trials),
            "epochs": int(self.work.recipe.epochs),
            "keep_models": bool(self.keep_models),
        }

    def _fold(self, number: int) -> Fold:
        """The prepared fold, of which what the result will need is kept."""
        fold = self.folds.prepare(number)
        if self.keep_models and number not in self.kept:
            like = as_model(replace(self.work, rows=fold.data.train).state)
            self.kept[number] = fold.preprocessor, jax.tree.structure(like)
        return fold

    def _starts(self, fold: Fold, first: int, most: int) -> Starts:
        """A group's starts. Initial weights depend on the fold and the trial, so that the strengths are paired."""
        strength, trial = np.divmod(np.arange(first, min(first + most, self.work.n_runs)), self.trials)
        keys = fold_in(np.asarray(fold.data.order_key), trial)
        return Starts(key=keys, strength=self.strengths[strength], step_scale=self.step_scales[strength])

    def train(self, engine: Engine, plan: Plan, checkpoint: Checkpoint | None, report: Report) -> dict[Place, Outcome]:
        """The outcomes of this process's share of the groups."""
        places = list(itertools.product(range(len(self.folds.splits)), range(0, self.work.n_runs, plan.group)))
        mine = {"runs-{}-{}".format(*place): place for place in places[jax.process_index() :: jax.process_count()]}
        total, done, outcomes = sum(min(plan.group, self.work.n_runs - first) for _, first in mine.values()), 0, {}

        def as_stored(scores: Scores, models: Model) -> dict[str, Any]:
            return {"scores": scores, "models": models if self.keep_models else None}

        def record(name: str, results: dict[str, Any]) -> None:
            nonlocal done
            outcomes[mine[name]] = results["scores"], jax.tree.leaves(results["models"])
            done += len(results["scores"]["diverged"])

        def waiting() -> Iterator[Group]:
            for name, (number, first) in mine.items():
                starts = self._starts(fold := self._fold(number), first, plan.group)
                stored = checkpoint.load(name) if checkpoint else None
                if checkpoint and stored and "scores" in stored.metadata:
                    record(name, checkpoint.restore(stored, as_stored(*blank_results(self.work, fold, starts))))
                    continue
                group = Group(name, engine, self.work, fold, starts, plan.width)
                if checkpoint and stored:
                    group.restore(checkpoint, stored)
                yield group

        with contextlib.closing(train_groups(waiting(), checkpoint, lambda n: report((done + n) / total))) as finished:
            for group in finished:
                record(group.name, results := as_stored(*group.results()))
                if checkpoint:
                    checkpoint.save(group.name, results, {"scores": list(results["scores"])})
        return outcomes

    def assemble(self, engine: Engine, outcomes: dict[Place, Outcome]) -> Runs:
        """All groups' outcomes as one result."""
        n_folds, ordered = len(self.folds.splits), [outcomes[place][0] for place in sorted(outcomes)]

        def by_strength(values: np.ndarray) -> np.ndarray:
            return values.reshape(n_folds, len(self.strengths), self.trials).swapaxes(0, 1)

        scores = gather_metrics(jax.tree.map(lambda *parts: by_strength(np.concatenate(parts)), *ordered))
        if not self.keep_models:
            return Runs(scores, None, None, engine.name)
        models = np.empty((n_folds, self.work.n_runs), object)
        for (number, first), (own, leaves) in sorted(outcomes.items()):
            if number not in self.kept:  # another process trained it
                self._fold(number)
            for i in range(len(own["diverged"])):
                model = self.kept[number][1].unflatten([leaf[i] for leaf in leaves])
                models[number, first + i] = replace(model, engine=engine.name)
        return Runs(scores, by_strength(models), tuple(self.kept[i][0] for i in range(n_folds)), engine.name)


def check_strengths(strengths: Any, step_scale: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The strengths, and a step scale for each, as arrays."""
    if np.ndim(strengths) != 1:
        raise ValueError(f"strengths must be a list of numbers; got {strengths!r}")
    as_numbers("strengths", strengths)
    if np.shape(step_scale) not in ((), np.shape(strengths)):
        raise ValueError(f"step_scale must be one number, or one for each of {len(strengths)} strengths")
    scales = as_numbers("step_scale", np.broadcast_to(step_scale, np.shape(strengths)))
    if (scales <= 0).any():
        raise ValueError(f"step_scale must be positive; got {step_scale!r}")
    return np.array(strengths, float), scales


def train_runs(
    key: Key,
    recipe: Recipe,
    rows: Rows,
    splits: Sequence[Split],
    strengths: Any,
    *,
    trials: int = 1,
    step_scale: Any = 1.0,
    preprocess: Any = None,
    metrics: Metrics = (),
    keep_models: bool = True,
    engine: str | Engine = "auto",
    checkpoint: PathLike | None = None,
    report: Report = silent,
) -> Runs:
    """Train `trials` runs at each strength on each split of the checked `rows`, on every core, device and process.

    A split's validation and test rows are scored, if it has any. The options are `sweep`'s.
    """
    refuse_disagreement(recipe)
    strengths, scales = check_strengths(strengths, step_scale)
    with outside_mesh(), contextlib.ExitStack() as stack:
        folds = Folds(key, recipe, rows, splits, preprocess, metrics)
        stack.callback(folds.prepare.cache_clear)  # or the last fold waits for the garbage collector
        work = Work(folds.recipe, folds.prepare(0).data.train, len(strengths) * trials, metrics)
        study, chosen = _Study(folds, work, strengths, scales, trials, keep_models), choose_engine(engine, work)
        stack.enter_context(chosen.devices())
        width, store = chosen.width(work), None
        plan = Plan(chosen.name, width, width if recipe.patience is None else width * BLOCKS_A_GROUP)
        study.check_memory(chosen, plan)
        if checkpoint is not None or jax.process_count() > 1:
            fingerprint = study.fingerprint() | {"engine": "auto" if engine == "auto" else chosen.name}
            require_the_same_call(fingerprint | plan._asdict() | {"checkpoint": checkpoint is None})
        if checkpoint is not None:
            store = open_checkpoint(checkpoint, fingerprint, plan._asdict(), shared=True, splits=splits)
            store = stack.enter_context(store)
            plan = Plan(**store.plan)
            if plan.engine != chosen.name:  # the work so far is in that engine's blocks, and rounded as it does
                chosen = engine_named(plan.engine)
                if obstacle := chosen.obstacle(work):
                    raise ValueError(f"the checkpoint {checkpoint} is the {chosen.name} engine's, which {obstacle}")
        shares = from_every_process(study.train(chosen, plan, store, report))
        return study.assemble(chosen, {place: outcome for share in shares for place, outcome in share.items()})
