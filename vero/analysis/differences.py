"""Says how an input of a score differs between two experiments, in the words of the flags that set it."""

from collections.abc import Iterator

from vero.engine.inputs import scorer_name
from vero.store.tables import Experiment

_OF_THE_MODEL = {
    "model": "model",
    "effort": "effort",
    "allow_model": "list of allowed models",
    "embedding_model": "embedding model",
}


def explain(name: str, a: Experiment, b: Experiment) -> Iterator[tuple[str, str]]:
    """For the stale input `name`: each thing that differs, and a sentence about it."""
    if name not in a.inputs:
        yield name, f"{a.name} and {b.name} asked for the same {name}, but did not get the same."
        return
    before, after = _parts(name, a), _parts(name, b)
    values = {what: f": {before[what]} and {after[what]}" for what in before if before[what] != after[what]}
    for what, both in (values or {name: ""}).items():
        yield what, f"The {what} differs between {a.name} and {b.name}{both}."


def _parts(name: str, experiment: Experiment) -> dict[str, str]:
    if name == "scorer":
        return {name: scorer_name(experiment)}
    if name != "model":
        return {}
    values = {what: getattr(experiment.settings, setting) for setting, what in _OF_THE_MODEL.items()}
    return {what: (" + ".join(v) if isinstance(v, tuple) else v) or "none" for what, v in values.items()}
