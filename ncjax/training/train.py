"""A whole run as one pure function."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ncjax.training.engines import Engine
from ncjax.training.inputs import (
    check_one_strength,
    check_rows,
    check_validation,
    root_key,
    with_outputs,
    with_unit_mean_weight,
)
from ncjax.training.loop import Block, Fold, advance, block_with_history, finish_run, probe_rows, start_run
from ncjax.training.model import History, Model, as_model
from ncjax.training.recipe import Recipe
from ncjax.training.step import State, initial_state

NO_LIMIT = 2**31 - 1


def start_block(engine: Engine, recipe: Recipe, state: State, fold: Fold, strength: Any) -> Block:
    return block_with_history(recipe, engine.pack(start_run(engine, recipe, state, fold, strength, None)), fold)


def finish_block(engine: Engine, recipe: Recipe, block: Block, fold: Fold) -> Model:
    run = finish_run(engine, recipe, block.runs, fold, block.epoch)
    assert block.history is not None
    return as_model(run.state, history=History(**block.history), best_epoch=run.best_epoch, diverged=run.diverged)


@jax.jit
def train_from(recipe: Recipe, state: State, fold: Fold, strength: Any) -> Model:
    engine = Engine()
    block = start_block(engine, recipe, state, fold, strength)
    block, _ = advance(engine, recipe, block, fold, jnp.int32(NO_LIMIT), recipe.epochs)
    return finish_block(engine, recipe, block, fold)


def train(
    key: Array, recipe: Recipe, x: Any, y: Any, strength: Any, *, validation: Any = None, sample_weight: Any = None
) -> Model:
    """A whole run, pure, for your own `jit` and `vmap`. It gives the model that `fit` gives.

    It cannot raise on what happens in training: read `model.diverged`. The history has `recipe.epochs`
    entries, which are NaN after an early stop.
    """
    key, rows = root_key(key), with_unit_mean_weight(check_rows(recipe, x, y, sample_weight))
    held_out = check_validation(recipe, validation, rows)
    recipe = with_outputs(recipe, rows.y, *([] if held_out is None else [held_out.y]))
    fold = Fold(train=rows, probe=probe_rows(rows), validation=held_out, order_key=key)
    return train_from(recipe, initial_state(key, recipe, rows.x[:1], rows.y[:1]), fold, check_one_strength(strength))
