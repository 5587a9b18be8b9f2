"""Many runs over strengths × folds × trials."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from ncjax.storage import PathLike
from ncjax.training.checkpoint import Checkpoint, open_checkpoint
from ncjax.training.fingerprint import digest, recipe_fingerprint
from ncjax.training.folds import FoldData
from ncjax.training.groups import Group, Settings
from ncjax.training.host import count_bytes, like_state, progress_bar, require_memory, run_bytes
from ncjax.training.inputs import as_numbers, root_key
from ncjax.training.model import as_model
from ncjax.training.planning import Plan, make_plan
from ncjax.training.processes import from_every_process
from ncjax.training.recipe import Recipe, check_count, warn_past_joint_bound
from ncjax.training.results import Sweep
from ncjax.training.scheduler import Scheduler, count_workers

Piece = tuple[int, int]  # a group: its fold, and its first run within the fold
Outcome = tuple[dict[str, np.ndarray], list[np.ndarray]]  # its scores, and its models' leaves if they are kept


@dataclasses.dataclass(frozen=True)
class Study:
    """A checked sweep. Within a fold, run r has strength r // trials and trial r % trials."""

    data: FoldData
    strengths: np.ndarray
    step_scales: np.ndarray
    trials: int
    keep_models: bool

    @property
    def n_runs(self) -> int:
        return len(self.strengths) * self.trials

    def settings(self, start: int, size: int) -> Settings:
        strength, trial = np.divmod(np.arange(start, min(start + size, self.n_runs), dtype=np.int32), self.trials)
        return Settings(trial, self.strengths[strength], self.step_scales[strength])

    def check_memory(self, plan: Plan) -> None:
        data, total = self.data, self.n_runs * len(self.data.splits)
        fold = data.prepare(0).fold
        in_flight = min(2 * count_workers() * plan.width + plan.group, plan.width + total)
        working = in_flight * run_bytes(data.recipe, fold.train) + 2 * count_workers() * count_bytes(fold)
        require_memory(working, "n_members, the member's width, batch_size or the rows", jax.local_devices()[0])
        kept = count_bytes(like_state(data.recipe, fold.train).params) if self.keep_models else 0
        require_memory(total * (100 + kept), "the strengths, folds or trials, or do not keep_models")

    def run(self, plan: Plan, checkpoint: Checkpoint | None, report: Callable[[float], None]) -> dict[Piece, Outcome]:
        """This process's share of the groups."""
        pieces = list(itertools.product(range(len(self.data.splits)), range(0, self.n_runs, plan.group)))
        names = {
            f"runs-{fold}-{start}": (fold, start) for fold, start in pieces[jax.process_index() :: jax.process_count()]
        }
        total = sum(min(plan.group, self.n_runs - start) for _, start in names.values())
        outcomes: dict[Piece, Outcome] = {}
        done = 0

        def record(name: str, scores: dict[str, np.ndarray], leaves: list[np.ndarray]) -> None:
            nonlocal done
            outcomes[names[name]] = scores, leaves
            done += len(scores["diverged"])

        def waiting() -> Iterator[Group]:
            for name, (fold, start) in names.items():
                leaves, metadata = (checkpoint.load(name) if checkpoint else None) or ([], {})
                if scored := metadata.get("scores"):
                    record(name, dict(zip(scored, leaves, strict=False)), leaves[len(scored) :])
                    continue
                group = Group(
                    name, self.data.recipe, self.data.prepare(fold), self.settings(start, plan.group), plan.width
                )
                if leaves:
                    group.restore(leaves, metadata)
                yield group

        scheduler = Scheduler(plan.engine, checkpoint, lambda in_flight: report((done + in_flight) / total))
        with contextlib.closing(scheduler.run(waiting())) as finished:
            for group in finished:
                scores, models = group.results(classifies=self.data.labels is not None)
                leaves = jax.tree.leaves(models) if self.keep_models else []
                record(group.name, scores, leaves)
                if checkpoint:
                    checkpoint.save(group.name, (list(scores.values()), leaves), {"scores": list(scores)})
        return outcomes

    def assemble(self, plan: Plan, outcomes: dict[Piece, Outcome]) -> Sweep:
        n_folds, ordered = len(self.data.splits), [outcomes[piece] for piece in sorted(outcomes)]

        def grid(values: np.ndarray) -> np.ndarray:
            return values.reshape(n_folds, len(self.strengths), self.trials).swapaxes(0, 1)

        fields: dict[str, Any] = {
            name: grid(np.concatenate([scores[name] for scores, _ in ordered])) for name in ordered[0][0]
        }
        if self.keep_models:
            models, preprocessors = np.empty((n_folds, self.n_runs), object), []
            for (fold, start), (scores, leaves) in sorted(outcomes.items()):
                if start == 0:
                    prepared = self.data.prepare(fold)
                    structure = jax.tree.structure(as_model(like_state(self.data.recipe, prepared.fold.train)))
                    preprocessors.append(prepared.preprocessor)
                for i in range(len(scores["diverged"])):
                    models[fold, start + i] = jax.tree.unflatten(structure, [leaf[i] for leaf in leaves])
            fields |= {"models": grid(models), "preprocessors": tuple(preprocessors)}
        return Sweep(
            strengths=self.strengths, rule=self.data.recipe.rule, engine=plan.engine, splits=self.data.splits, **fields
        )


def _check_strengths(strengths: Any, step_scale: Any) -> tuple[np.ndarray, np.ndarray]:
    if np.ndim(strengths) != 1:
        raise ValueError(f"strengths must be a list of numbers; got {strengths!r}")
    as_numbers("strengths", strengths)
    if np.shape(step_scale) not in ((), np.shape(strengths)):
        raise ValueError(f"step_scale must be one number, or one for each of {len(strengths)} strengths")
    scales = as_numbers("step_scale", np.broadcast_to(step_scale, np.shape(strengths)))
    if (scales <= 0).any():
        raise ValueError(f"step_scale must be positive; got {step_scale!r}")
    return np.array(strengths, float), scales


def sweep(
    key: Array,
    recipe: Recipe,
    x: Any,
    y: Any,
    strengths: Any,
    *,
    folds: Any = 5,
    trials: int = 1,
    validation: float | None = None,
    sample_weight: Any = None,
    preprocess: Any = None,
    step_scale: Any = 1.0,
    keep_models: bool = False,
    engine: str = "auto",
    checkpoint: PathLike | None = None,
    progress: bool = True,
) -> Sweep:
    """Cross-validate `recipe` at each strength, on every core, device and process.

    Strengths share initial weights and row order, so comparisons are paired. Trials differ in initial
    weights. A run that diverges is flagged in the result and does not stop the others.

    Args:
        key: a JAX key, which fixes the folds, the initial weights and the row order.
        recipe: what to train and how.
        x: features, rows first; with `preprocess`, whatever that takes.
        y: targets, as for `fit`.
        strengths: values of λ or γ, in the rule's own convention.
        folds: a number (shuffled, and stratified for classes), a scikit-learn splitter, or a list of
            `(train, test)` or `(train, validation, test)` row positions.
        trials: runs for each strength and fold.
        validation: the fraction of each fold's training rows to hold out as validation rows.
        sample_weight: a weight a row, for training and for the scores.
        preprocess: a scikit-learn transformer, cloned and fitted on each fold's training rows.
        step_scale: multiplies the optimiser's update; one number, or one a strength.
        keep_models: whether to return every run's model and every fold's fitted `preprocess`.
        engine: "lanes" for small MLPs, "vmap" for any member, or "auto" for the faster.
        checkpoint: a folder. The same call resumes from it.
        progress: whether to draw a progress bar when stderr is a terminal.
    """
    check_count("trials", trials)
    data = FoldData(root_key(key), recipe, x, y, sample_weight, folds, validation, preprocess)
    study = Study(data, *_check_strengths(strengths, step_scale), trials, keep_models)
    rows = data.prepare(0).fold.train
    plan = make_plan(engine, data.recipe, rows, study.n_runs, jax.local_devices()[0].platform)
    study.check_memory(plan)
    warn_past_joint_bound(recipe, study.strengths.max())

    with contextlib.ExitStack() as stack:
        store = None
        if checkpoint is not None:
            fingerprint = data.fingerprint() | recipe_fingerprint(data.recipe, rows)
            fingerprint |= {
                "call": "sweep",
                "strengths": digest(study.strengths),
                "step_scale": digest(study.step_scales),
                "trials": int(trials),
                "epochs": int(recipe.epochs),
                "keep_models": bool(keep_models),
                "engine": engine,
            }
            store = stack.enter_context(open_checkpoint(checkpoint, fingerprint, dataclasses.asdict(plan), shared=True))
            plan = Plan(**store.plan)
        mine = study.run(plan, store, stack.enter_context(progress_bar("sweep", progress)))
        outcomes = {piece: outcome for share in from_every_process(mine) for piece, outcome in share.items()}
    return study.assemble(plan, outcomes)
