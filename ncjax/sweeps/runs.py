"""Many runs on sets of rows: how they are divided, trained, stored and put together again."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ncjax.data.checks import as_numbers
from ncjax.data.rows import Rows
from ncjax.data.splits import Split
from ncjax.engines import ENGINES, choose_engine
from ncjax.engines.protocol import Engine, Work
from ncjax.engines.scores import Settings, finish_runs, start_runs
from ncjax.fitting.checkpoint import Checkpoint, open_checkpoint
from ncjax.fitting.fingerprint import Fingerprint, recipe_fingerprint, require_the_same_call
from ncjax.runtime.keys import Key
from ncjax.runtime.machine import count_workers, outside_mesh, usable_devices
from ncjax.runtime.memory import require_memory
from ncjax.runtime.processes import from_every_process
from ncjax.runtime.progress import Report, silent
from ncjax.runtime.sizes import ceil_div, count_bytes
from ncjax.storage import PathLike, Stored, digest_of
from ncjax.sweeps.folds import Fold, Folds
from ncjax.sweeps.groups import Group
from ncjax.sweeps.scheduler import Scheduler
from ncjax.training.metrics import Metrics, gather_metrics
from ncjax.training.model import as_model
from ncjax.training.recipe import Recipe

BLOCKS_A_GROUP = 16  # with early stopping, a group's live runs are repacked together
SCORE_BYTES = 100  # a run

Piece = tuple[int, int]  # a group: its fold, and its first run within the fold


@dataclasses.dataclass(frozen=True)
class Plan:
    engine: str
    width: int  # runs a block
    group: int  # runs a group, the unit that is checkpointed and given to a process


class Runs(NamedTuple):
    """Trained runs. Each array is `(strengths, splits, trials)`."""

    scores: dict[str, Any]  # under `Sweep`'s names; only "diverged" and "best_epoch" if no rows were held out
    models: Any  # an object array, or None unless they were kept
    preprocessors: Any  # each split's, likewise
    engine: str


class Outcome(NamedTuple):
    """A finished group, in a form that can pass between processes."""

    scores: dict[str, np.ndarray]
    model_leaves: list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Study:
    """Within a fold, run r has strength r // trials and trial r % trials."""

    folds: Folds
    strengths: np.ndarray
    step_scales: np.ndarray
    trials: int
    keep_models: bool
    kept: dict[int, tuple[Any, Any]] = dataclasses.field(default_factory=dict)  # a fold's preprocessor and models' tree

    @property
    def n_runs(self) -> int:
        return len(self.strengths) * self.trials

    def _settings(self, start: int, size: int) -> Settings:
        strength, trial = np.divmod(np.arange(start, min(start + size, self.n_runs), dtype=np.int32), self.trials)
        return Settings(trial=trial, strength=self.strengths[strength], step_scale=self.step_scales[strength])

    def _fold(self, number: int) -> Fold:
        fold = self.folds.prepare(number)
        if self.keep_models and number not in self.kept:
            like = as_model(Work(self.folds.recipe, fold.data.train).state)
            self.kept[number] = fold.preprocessor, jax.tree.structure(like)
        return fold

    def _check_memory(self, work: Work, plan: Plan) -> None:
        n_folds, n_jobs = len(self.folds.splits), 2 * count_workers()
        runs_in_flight = min(n_jobs * plan.width + plan.group, plan.width + self.n_runs * n_folds)
        folds_in_flight = min(n_folds, 1 + ceil_div(n_jobs, ceil_div(self.n_runs, plan.width)))
        working = runs_in_flight * work.run_bytes + 2 * folds_in_flight * count_bytes(self.folds.prepare(0).data)
        require_memory(working, "n_members, the member's width, batch_size or the rows", usable_devices()[0])
        kept = count_bytes((work.state.params, work.state.shared_params)) if self.keep_models else 0
        needed = self.n_runs * n_folds * (SCORE_BYTES + kept)
        require_memory(needed, "the strengths, folds or trials, or do not keep_models")

    def _fingerprint(self, work: Work, engine: str) -> Fingerprint:
        return (self.folds.fingerprint() | recipe_fingerprint(work.recipe, work.rows, self.folds.metrics)) | {
            "call": "sweep",
            "strengths": digest_of(self.strengths),
            "step_scale": digest_of(self.step_scales),
            "trials": int(self.trials),
            "epochs": int(work.recipe.epochs),
            "keep_models": bool(self.keep_models),
            "engine": engine,
        }

    def _stored_outcome(self, checkpoint: Checkpoint, stored: Stored, fold: Fold, settings: Settings) -> Outcome:
        def outcome() -> Any:
            runs = start_runs(self.folds.recipe, fold.data, settings)
            scores, models = finish_runs(self.folds.recipe, runs, fold.data, fold.test, 0, self.folds.classifies)
            return {"scores": scores, "models": models if self.keep_models else None}

        saved = checkpoint.restore(stored, jax.eval_shape(outcome))
        return Outcome(saved["scores"], jax.tree.leaves(saved["models"]))

    def _train(self, engine: Engine, plan: Plan, checkpoint: Checkpoint | None, report: Report) -> dict[Piece, Outcome]:
        """This process's share of the groups."""
        pieces = list(itertools.product(range(len(self.folds.splits)), range(0, self.n_runs, plan.group)))
        mine = {"runs-{}-{}".format(*piece): piece for piece in pieces[jax.process_index() :: jax.process_count()]}
        total = sum(min(plan.group, self.n_runs - start) for _, start in mine.values())
        outcomes: dict[Piece, Outcome] = {}
        done = 0

        def record(name: str, outcome: Outcome) -> None:
            nonlocal done
            outcomes[mine[name]] = outcome
            done += len(outcome.scores["diverged"])

        def waiting() -> Iterator[Group]:
            for name, (number, start) in mine.items():
                fold, settings = self._fold(number), self._settings(start, plan.group)
                stored = checkpoint.load(name) if checkpoint else None
                if checkpoint and stored and "scores" in stored.metadata:
                    record(name, self._stored_outcome(checkpoint, stored, fold, settings))
                    continue
                group = Group(name, engine, self.folds.recipe, fold, settings, plan.width)
                if checkpoint and stored:
                    group.restore(checkpoint, stored)
                yield group

        scheduler = Scheduler(engine, checkpoint, lambda in_flight: report((done + in_flight) / total))
        with contextlib.closing(scheduler.run(waiting())) as finished:
            for group in finished:
                scores, models = group.results(self.folds.classifies)
                models = models if self.keep_models else None
                record(group.name, Outcome(scores, jax.tree.leaves(models)))
                if checkpoint:
                    checkpoint.save(group.name, {"scores": scores, "models": models}, {"scores": list(scores)})
        return outcomes

    def _assemble(self, engine: Engine, outcomes: dict[Piece, Outcome]) -> Runs:
        n_folds, ordered = len(self.folds.splits), [outcomes[piece].scores for piece in sorted(outcomes)]

        def by_strength(values: np.ndarray) -> np.ndarray:
            return values.reshape(n_folds, len(self.strengths), self.trials).swapaxes(0, 1)

        scores = gather_metrics(jax.tree.map(lambda *parts: by_strength(np.concatenate(parts)), *ordered))
        if not self.keep_models:
            return Runs(scores, None, None, engine.name)
        models = np.empty((n_folds, self.n_runs), object)
        for (number, start), (own, leaves) in sorted(outcomes.items()):
            if number not in self.kept:  # another process trained it
                self._fold(number)
            for i in range(len(own["diverged"])):
                model = self.kept[number][1].unflatten([leaf[i] for leaf in leaves])
                models[number, start + i] = dataclasses.replace(model, engine=engine.name)
        return Runs(scores, by_strength(models), tuple(self.kept[i][0] for i in range(n_folds)), engine.name)

    def run(self, asked: str | Engine, checkpoint: PathLike | None, report: Report) -> Runs:
        recipe = self.folds.recipe
        work = Work(recipe, self._fold(0).data.train, self.n_runs, usable_devices()[0].platform, self.folds.metrics)
        engine = choose_engine(asked, work, "sweep")
        width = engine.width(work)
        plan = Plan(engine.name, width, width if recipe.patience is None else width * BLOCKS_A_GROUP)
        self._check_memory(work, plan)
        with contextlib.ExitStack() as stack:
            stack.callback(self.folds.prepare.cache_clear)  # or the last fold waits for the garbage collector
            store = None
            if checkpoint is not None or jax.process_count() > 1:
                fingerprint = self._fingerprint(work, "auto" if asked == "auto" else engine.name)
                require_the_same_call(fingerprint | dataclasses.asdict(plan) | {"checkpoint": checkpoint is None})
            if checkpoint is not None:
                store = open_checkpoint(
                    checkpoint, fingerprint, dataclasses.asdict(plan), shared=True, splits=self.folds.splits
                )
                store = stack.enter_context(store)
                plan = Plan(**store.plan)
                if plan.engine != engine.name:  # the work so far is in that engine's blocks, and rounded as it does
                    engine = ENGINES[plan.engine]
                    if obstacle := engine.obstacle(work):
                        raise ValueError(f"the checkpoint {checkpoint} is the {engine.name} engine's, which {obstacle}")
            shares = from_every_process(self._train(engine, plan, store, report))
        return self._assemble(engine, {piece: outcome for share in shares for piece, outcome in share.items()})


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
    with outside_mesh():
        folds = Folds(key, recipe, rows, splits, preprocess, metrics)
        return Study(folds, *check_strengths(strengths, step_scale), trials, keep_models).run(
            engine, checkpoint, report
        )
