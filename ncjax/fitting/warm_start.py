"""Training on from an earlier model or state."""

from typing import Any

import jax

from ncjax.data.checks import check_column_order
from ncjax.data.rows import TrainingData
from ncjax.engines.predict import usable_model
from ncjax.engines.protocol import Work
from ncjax.storage.trees import by_path, fill
from ncjax.training.model import State, variables_of
from ncjax.training.step import initial_state


def warm_state(init: Any, work: Work, data: TrainingData) -> State:
    """The state to train on from. A `State` keeps its optimiser's state and count of steps; a `Model` gets new ones."""
    model, like = usable_model(init), work.state
    if model.weights is not None or model.gate is not None:
        raise ValueError("init has combination weights, which training ignores: clear its weights and gate first")
    check_column_order(model.columns, work.rows.columns)
    mismatch = "init does not match the recipe's network, n_members and optimizer, and these rows"
    given = jax.device_get(init if isinstance(init, State) else variables_of(model))
    like = like if isinstance(init, State) else variables_of(like)
    own = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), fill(like, by_path(given), mismatch), like)
    return own if isinstance(own, State) else initial_state(data.order_key, work.recipe, data.probe, own)
