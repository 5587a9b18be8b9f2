"""The arguments that both estimators take: how they are read, set and checked."""

import dataclasses
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from ncjax.networks.protocol import Member
from ncjax.networks.tabular import TabularMLP
from ncjax.runtime.sizes import check_count
from ncjax.storage.atomic import PathLike


def _check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < value < np.inf):
        raise ValueError(f"{name} must be a positive number; got {value!r}")


class Arguments(BaseEstimator):
    """An estimator before it has seen a table. `NCRegressor` describes each argument."""

    def __init__(
        self,
        *,
        n_members: int = 16,
        strength: float | str = "auto",
        member: Member | None = None,
        learning_rate: float = 0.03,
        steps: int | None = None,
        cv: Any = 5,
        keep: tuple[str, ...] = (),
        random_state: Any = None,
        progress: bool = False,
        refit: bool | None = None,
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_members = n_members
        self.strength = strength
        self.member = member
        self.learning_rate = learning_rate
        self.steps = steps
        self.cv = cv
        self.keep = keep
        self.random_state = random_state
        self.progress = progress
        self.refit = refit
        self.time_limit = time_limit
        self.n_jobs = n_jobs

    def _member_settings(self) -> tuple[Any, list[str]]:
        """The member, or the default one, and the names of its settings."""
        member = TabularMLP() if self.member is None else self.member
        return member, [field.name for field in dataclasses.fields(member)] if dataclasses.is_dataclass(member) else []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the arguments, as in scikit-learn.

        Args:
            deep: whether to add the settings of the member, also the default one, such as `member__hidden`.

        Returns:
            The values by name.
        """
        member, names = self._member_settings()
        return super().get_params(deep) | {f"member__{name}": getattr(member, name) for name in names if deep}

    def set_params(self, **params: Any) -> Self:
        """Set arguments, as in scikit-learn. `member__hidden` and its like reach the member, also the default one.

        Args:
            **params: new values by name.

        Returns:
            This estimator.
        """
        changes = {
            name.removeprefix("member__"): params.pop(name) for name in list(params) if name.startswith("member__")
        }
        super().set_params(**params)
        member, names = self._member_settings()
        unknown = changes.keys() - names
        if unknown:
            raise ValueError(f"the member has no setting {min(unknown)!r}; it has {names}")
        if "member" in params and params["member"] is None:  # as from `get_params`, whose defaults choose nothing
            changes = {name: value for name, value in changes.items() if value != getattr(member, name)}
        if any(value is not getattr(member, name) for name, value in changes.items()) or (
            changes and self.member is None
        ):
            self.member = dataclasses.replace(member, **changes)
        return self

    def _check_arguments(self, checkpoint: PathLike | None) -> None:
        is_lambda = isinstance(self.strength, Real) and 0 <= float(self.strength) <= 1
        if not (is_lambda or str(self.strength) == "auto"):
            raise ValueError(f"strength must be 'auto' or a λ from 0 to 1; got {self.strength!r}")
        _check_positive("learning_rate", self.learning_rate)
        if self.time_limit is not None:
            _check_positive("time_limit", self.time_limit)
        if self.steps is not None:
            check_count("steps", self.steps)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be a number of threads, or None or -1 for every core; got {self.n_jobs!r}")
        if self.refit not in (None, True, False):
            raise ValueError(f"refit must be True, False or None; got {self.refit!r}")
        if checkpoint is not None and (not isinstance(self.random_state, Integral) or self.time_limit):
            raise ValueError(
                "a checkpoint resumes the same call, so it needs an integer random_state, and no time_limit"
            )
