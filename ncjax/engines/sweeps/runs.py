"""Many runs on sets of rows: how they are divided, trained, stored and put together again."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.engines.choice import choose_engine, engine_named
from ncjax.engines.fingerprint import recipe_fingerprint, require_the_same_call
from ncjax.engines.native.draws import fold_in
from ncjax.engines.protocol import Engine, Starts
from ncjax.engines.sweeps.folds import Fold, Folds
from ncjax.engines.sweeps.groups import Group, Scores, blank_results, count_in_flight, train_groups
from ncjax.engines.sweeps.splits import Split
from ncjax.engines.work import Work, describe_work
from ncjax.runtime.keys import Key
from ncjax.runtime.machine import outside_mesh, require_memory, usable_devices
from ncjax.runtime.processes import from_every_process
from ncjax.runtime.progress import Pace, Report, silent
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.storage.atomic import PathLike
from ncjax.storage.checkpoint import Checkpoint, open_checkpoint
from ncjax.storage.file import digest_of
from ncjax.training.checks import as_numbers, refuse_disagreement
from ncjax.training.measures import Metrics, gather_metrics
from ncjax.training.model import Model, as_model
from ncjax.training.recipe import Recipe
from ncjax.training.rows import Rows

BLOCKS_A_GROUP = 16  # with early stopping, a group's live runs are repacked together
SCORE_BYTES = 100  # a run

GroupId = tuple[int, int]  # a group's fold, and its first run within the fold
Outcome = tuple[Scores, list[np.ndarray]]  # a finished group's scores and models' leaves, for any process to read


class Runs(NamedTuple):
    """Trained runs. Each array is `(strengths, splits, trials)`."""

    scores: Scores  # only "diverged" and "best_epoch" if no rows were held out
    models: Any  # an object array, or None unless they were kept
    preprocessors: Any  # each split's, likewise
    engine: str


class Division(NamedTuple):
    """How a fold's runs are divided. A checkpoint keeps it, so that they resume in the same blocks."""

    engine: str
    width: int  # runs a block
    group: int  # runs a group, the unit that is checkpointed and given to a process


@dataclass(frozen=True, kw_only=True)
class _Study:
    """The runs of every fold. Within a fold, run r has strength r // trials and trial r % trials."""

    folds: Folds
    work: Work
    strengths: np.ndarray
    step_scales: np.ndarray
    trials: int
    keep_models: bool
    kept: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # a fold's preprocessor, and its models' structure

    def _blocks_in_flight(self, engine: Engine, division: Division) -> int:
        n_blocks = len(self.folds.splits) * ceil_div(self.work.n_runs, division.width)
        return count_in_flight(ceil_div(n_blocks, jax.process_count()), engine.count_workers())

    def check_memory(self, engine: Engine, division: Division) -> None:
        n_folds = len(self.folds.splits)
        n_runs = self.work.n_runs
        n_blocks = self._blocks_in_flight(engine, division)
        runs_in_flight = min(n_blocks * division.width + division.group, division.width + n_runs * n_folds)
        folds_in_flight = min(n_folds, 1 + ceil_div(n_blocks, ceil_div(n_runs, division.width)))
        kept = engine.kept_memory(self.work)
        needed = runs_in_flight * kept + 2 * folds_in_flight * count_bytes(self.folds.prepare(0).data)
        # What the engine adds is held only while a worker has the block, or while this thread starts or finishes one.
        runs_at_work = min(n_runs * n_folds + division.width - 1, (engine.count_workers() + 1) * division.width)
        needed += runs_at_work * (engine.memory(self.work) - kept)
        require_memory(needed, "n_members, the member's width, batch_size or the rows", usable_devices()[0])

        state = self.work.state
        model_bytes = count_bytes((state.params, state.shared_params, state.prior)) if self.keep_models else 0
        result_bytes = n_runs * n_folds * (SCORE_BYTES + model_bytes)
        require_memory(result_bytes, "the strengths, folds or trials, or do not keep_models")

    def fingerprint(self) -> dict[str, Any]:
        return (self.folds.fingerprint() | recipe_fingerprint(self.work.recipe, self.work.rows, self.work.metrics)) | {
            "call": "sweep",
            "strengths": digest_of(self.strengths),
            "step_scale": digest_of(self.step_scales),
            "trials": int(self.trials),
            "epochs": int(self.work.recipe.epochs),
            "keep_models": bool(self.keep_models),
        }

    def _fold(self, number: int) -> tuple[Fold, Work]:
        """The prepared fold, and the work on it. What the result will need of them is kept."""
        fold = self.folds.prepare(number)
        # Preprocessing may give each fold its own number of columns.
        work = describe_work(self.work.recipe, fold.data.train, n_runs=self.work.n_runs, metrics=self.work.metrics)
        if self.keep_models and number not in self.kept:
            self.kept[number] = fold.preprocessor, jax.tree.structure(as_model(work.state))
        return fold, work

    def _starts(self, fold: Fold, first: int, most: int) -> Starts:
        """A group's starts. Initial weights depend on the fold and the trial, so that the strengths are paired."""
        strength, trial = np.divmod(np.arange(first, min(first + most, self.work.n_runs)), self.trials)
        keys = fold_in(np.asarray(fold.data.order_key), trial)
        return Starts(key=keys, strength=self.strengths[strength], step_scale=self.step_scales[strength])

    def train(
        self, engine: Engine, division: Division, checkpoint: Checkpoint | None, report: Report
    ) -> dict[GroupId, Outcome]:
        """The outcomes of this process's share of the groups."""
        n_runs = self.work.n_runs
        every_group = list(itertools.product(range(len(self.folds.splits)), range(0, n_runs, division.group)))
        our_share = every_group[jax.process_index() :: jax.process_count()]
        ids = {f"runs-{fold}-{first}": (fold, first) for fold, first in our_share}  # by their names in a checkpoint
        total = sum(min(division.group, n_runs - first) for _, first in our_share)
        outcomes = {}
        n_finished = 0

        def as_stored(scores: Scores, models: Model) -> dict[str, Any]:
            return {"scores": scores, "models": models if self.keep_models else None}

        def record(name: str, results: dict[str, Any]) -> None:
            nonlocal n_finished
            outcomes[ids[name]] = (results["scores"], jax.tree.leaves(results["models"]))
            n_finished += len(results["scores"]["diverged"])

        def report_runs(n_in_training: float) -> None:
            report((n_finished + n_in_training) / total)

        def unfinished_groups() -> Iterator[Group]:
            """Each is made only when the scheduler asks for it, so that few are in memory at once."""
            for name, (number, first) in ids.items():
                fold, work = self._fold(number)
                starts = self._starts(fold, first, division.group)
                stored = checkpoint.load(name) if checkpoint else None
                if checkpoint and stored and "scores" in stored.metadata:
                    like = as_stored(*blank_results(work, fold, starts))
                    record(name, checkpoint.restore(stored, like))
                    continue
                group = Group(name, engine, work, fold, starts, division.width)
                if checkpoint and stored:
                    group.restore(checkpoint, stored)
                yield group

        pace = Pace(engine.first_budget(self.work, self.folds.prepare(0).data))
        in_flight = self._blocks_in_flight(engine, division)
        finished = train_groups(unfinished_groups(), engine.count_workers(), in_flight, pace, checkpoint, report_runs)
        with contextlib.closing(finished):
            for group in finished:
                results = as_stored(*group.results())
                record(group.name, results)
                if checkpoint:
                    checkpoint.save(group.name, results, {"scores": list(results["scores"])})
        return outcomes

    def assemble(self, engine: Engine, outcomes: dict[GroupId, Outcome]) -> Runs:
        """All groups' outcomes as one result."""
        n_folds = len(self.folds.splits)

        def by_strength(values: np.ndarray) -> np.ndarray:
            return values.reshape(n_folds, len(self.strengths), self.trials).swapaxes(0, 1)

        scores_in_order = [outcomes[group_id][0] for group_id in sorted(outcomes)]
        scores = gather_metrics(jax.tree.map(lambda *parts: by_strength(np.concatenate(parts)), *scores_in_order))
        if not self.keep_models:
            return Runs(scores=scores, models=None, preprocessors=None, engine=engine.name)
        models = np.empty((n_folds, self.work.n_runs), object)
        for (number, first), (group_scores, leaves) in sorted(outcomes.items()):
            if number not in self.kept:  # another process trained it
                self._fold(number)
            _, structure = self.kept[number]
            for i in range(len(group_scores["diverged"])):
                model = structure.unflatten([leaf[i] for leaf in leaves])
                models[number, first + i] = replace(model, engine=engine.name)
        preprocessors = tuple(self.kept[number][0] for number in range(n_folds))
        return Runs(scores=scores, models=by_strength(models), preprocessors=preprocessors, engine=engine.name)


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
        work = describe_work(folds.recipe, folds.prepare(0).data.train, n_runs=len(strengths) * trials, metrics=metrics)
        study = _Study(
            folds=folds, work=work, strengths=strengths, step_scales=scales, trials=trials, keep_models=keep_models
        )

        chosen = choose_engine(engine, work)
        stack.enter_context(chosen.devices())
        width = chosen.width(work)
        group = width if recipe.patience is None else width * BLOCKS_A_GROUP
        division = Division(engine=chosen.name, width=width, group=group)
        study.check_memory(chosen, division)

        if checkpoint is not None or jax.process_count() > 1:
            fingerprint = study.fingerprint() | {"engine": "auto" if engine == "auto" else chosen.name}
            require_the_same_call(fingerprint | division._asdict() | {"checkpoint": checkpoint is None})
        store = None
        if checkpoint is not None:
            opened = open_checkpoint(checkpoint, fingerprint, division._asdict(), shared=True, splits=splits)
            store = stack.enter_context(opened)
            division = Division(**store.plan)
        if division.engine != chosen.name:  # the work so far is in that engine's blocks, and rounded as it does
            chosen = engine_named(division.engine)
            obstacle = chosen.obstacle(work)
            if obstacle:
                raise ValueError(f"the checkpoint {checkpoint} is the {chosen.name} engine's, which {obstacle}")

        outcomes = {}
        for share in from_every_process(study.train(chosen, division, store, report)):
            outcomes |= share
        return study.assemble(chosen, outcomes)
