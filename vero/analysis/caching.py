"""Keeps the figures of large, finished experiments, which a dashboard asks for again on every page."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

from vero.store.store import Store
from vero.store.tables import Experiment

LARGE_TRIALS = 5_000

Compute = TypeVar("Compute", bound=Callable[..., Any])


def cached_if_large(compute: Compute) -> Compute:
    """For a function of a store, an experiment and hashable options, whose result nobody changes.

    Whatever changes a finished experiment's trials, such as a regrade, first takes the job and so changes its row.
    """

    @lru_cache(maxsize=20)
    def cached(store: Store, experiment_id: int, _row: str, *options: object) -> object:
        return compute(store, store.experiments.get(experiment_id), *options)

    @wraps(compute)
    def either(store: Store, experiment: Experiment, *options: object) -> object:
        if experiment.total < LARGE_TRIALS or experiment.runner or not experiment.complete:
            return compute(store, experiment, *options)
        return cached(store, experiment.id, experiment.model_dump_json(), *options)

    return cast("Compute", either)
