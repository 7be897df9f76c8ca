"""Experiments side by side: ranked on the same tasks, or one commit's by model and effort."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, Literal, NamedTuple, get_args

from vero.analysis.caveats import Caveat, caveats_of_suite
from vero.analysis.provenance import run_command
from vero.analysis.staleness import STALE_COLUMNS, stale_among
from vero.analysis.statistics import Interval, mean_interval, pass_at_k, pass_hat_k, standard_error
from vero.analysis.summary import applied_effort, is_synthetic, summarize
from vero.engine.fingerprint import differences, drift, fingerprint_of
from vero.engine.inputs import changed_inputs, scorer_name
from vero.engine.recording import cost_of_a_trial
from vero.records.agent import AgentConfig
from vero.records.frozen import Frozen, digest
from vero.records.settings import Effort
from vero.records.units import Tally
from vero.store.store import Store
from vero.store.tables import Experiment, Inputs
from vero.suites.catalogue import absolute
from vero.system.errors import VeroError, suggest

By = Literal["commit", "model", "experiment"]
Shown = Callable[[Any], bool]
"""Whether the disclosure policy shows all of an experiment."""
_EFFORTS = ("default", *get_args(Effort))


class Entry(Frozen):
    rank: int
    experiment: str
    experiments: int
    """How many share this commit or model. The latest stands for them, never the best."""
    agent: str
    commit: str
    source_commit: str | None
    dirty: bool
    model: str | None
    effort: str | None
    synthetic: bool
    pass_at_1: float
    standard_error: float | None
    interval: Interval | None
    k: int
    pass_at_k: float | None
    pass_hat_k: float | None
    cost_usd: float | None
    seconds: float | None
    """`cost_usd` and `seconds` are means for one trial."""
    frontier: bool
    """No other entry scores as well for less, or better for as much."""
    contaminated: int
    stale: list[str]
    """The inputs, the model aside, in which it differs from the newest entry that has them, as `compare` names them."""
    effort_requested: str | None = None
    allowed_models: tuple[str, ...] = ()
    embedding_model: str | None = None


class Board(Frozen):
    suite: str
    split: str
    tasks: int
    total: int
    entries: list[Entry]
    """The best-ranked of the `total` entries, or a later page of them."""
    caveats: tuple[Caveat, ...] = ()
    id: str = ""
    """The same for as long as the tasks and the scorer are."""
    scorer: str = ""
    tasks_version: str | None = None
    scorer_version: str | None = None
    """The start of a digest, where nothing else would tell this board from another."""


class Standing(NamedTuple):
    """The columns of an experiment that ranking needs. Thousands of whole rows would be slow to load."""

    id: int
    suite: str
    suite_source: str
    suite_digest: str
    split: str
    campaign_id: int | None
    tasks_digest: str
    commit: str
    inputs: Inputs
    task_ids: list[str] | None
    tally: Tally
    tasks: int
    purpose: str
    agent: AgentConfig | None


def rankable(store: Store, shown: Shown, suite: str | None = None) -> list[list[Standing]]:
    """Whole, complete experiments, grouped by tasks and scorer; the newest first. `suite` is a name or a path.

    The oracle is given the answers, and a suite's validation tests the suite, so neither is ranked.
    """
    filters = {}
    if suite:
        named = store.experiments.count(suite=suite)
        filters = {"suite": suite} if named else {"suite_source": str(absolute(suite))}
    rows = store.experiments.columns(*Standing._fields, complete=True, parent_id=None, **filters)
    groups = defaultdict(list)
    for row in sorted(map(Standing._make, rows), reverse=True):
        if row.task_ids is None and row.agent and row.purpose != "validate" and shown(row):
            groups[row.tasks_digest, row.inputs["scorer"]].append(row)
    return list(groups.values())


def board_id(rows: list[Standing]) -> str:
    return digest(rows[0].tasks_digest, rows[0].inputs["scorer"])[:12]


def told_apart(store: Store, made: Board, groups: list[list[Standing]]) -> Board:
    """With the versions of its tasks and its scorer, if another of the `groups` has the same names for them."""
    own = next(rows[0] for rows in groups if board_id(rows) == made.id)
    same = (rows[0] for rows in groups if rows[0].suite == own.suite and rows[0].split == own.split)
    ids = [row.id for row in same if row.tasks == own.tasks]
    twins = [each for each in store.experiments.find(id=ids) if scorer_name(each) == made.scorer]
    versions = {
        "tasks_version": (own.tasks_digest, {each.tasks_digest for each in twins}),
        "scorer_version": (own.inputs["scorer"], {each.inputs["scorer"] for each in twins}),
    }
    return made.model_copy(update={key: mine[:6] for key, (mine, all_) in versions.items() if len(all_) > 1})


def board(
    store: Store, rows: list[Standing], by: By, k: int | None = None, top: int | None = None, skip: int = 0
) -> Board:
    """`rows` is one group from `rankable`. With no `k`, each entry uses its own number of attempts."""
    alike = by_entry(rows, by)
    counts = {same[0].id: len(same) for same in alike}
    tallies = _with_copied_costs(store, {same[0].id: same[0].tally for same in alike})
    scores = {key: round(tally.score, 12) for key, tally in tallies.items()}
    order = sorted(tallies, key=lambda key: (-scores[key], _cost(tallies[key]), key))
    frontier, ranked = _frontier(order, scores, tallies), [scores[key] for key in order]
    listed = order[skip:][:top]
    experiments = {found.id: found for found in store.experiments.find(id=listed)}
    newest_first = store.experiments.columns(*STALE_COLUMNS, id=order)[::-1]
    stale = dict(zip((row.id for row in newest_first), stale_among(newest_first), strict=True))

    def entry(key: int) -> Entry:
        experiment, tally = experiments[key], tallies[key]
        means, sizes = tally.means_and_sizes()
        draws = k or experiment.attempts
        return Entry(
            rank=ranked.index(scores[key]) + 1,
            experiment=experiment.name,
            experiments=counts[key],
            agent=experiment.snapshot.name,
            commit=experiment.commit,
            source_commit=experiment.source_commit,
            dirty=experiment.snapshot.dirty,
            model=experiment.settings.model,
            effort=applied_effort(store, experiment),
            synthetic=is_synthetic(experiment.settings),
            pass_at_1=tally.score,
            standard_error=standard_error(means, sizes),
            interval=mean_interval(means, sizes),
            k=draws,
            pass_at_k=_mean(tally, lambda outcome: pass_at_k(outcome.passes, outcome.attempts, draws)),
            pass_hat_k=_mean(tally, lambda outcome: pass_hat_k(outcome.passes, outcome.attempts, draws)),
            cost_usd=tally.cost_usd,
            seconds=tally.seconds,
            frontier=key in frontier,
            contaminated=tally.contaminated,
            stale=stale[key],
            effort_requested=experiment.settings.effort,
            allowed_models=experiment.settings.allow_model,
            embedding_model=experiment.settings.embedding_model,
        )

    entries = [entry(key) for key in listed]
    first = store.experiments.get(rows[0].id)
    return Board(
        suite=first.suite,
        split=first.split,
        tasks=first.tasks,
        total=len(order),
        entries=entries,
        caveats=tuple(caveats_of_suite(*experiments.values())),
        id=board_id(rows),
        scorer=scorer_name(first),
    )


def by_entry(rows: list[Standing], by: By) -> list[list[Standing]]:
    """The experiments that each entry of a board stands for."""
    alike = defaultdict(list)
    for row in rows:
        model = row.inputs["model"]
        alike[{"commit": (row.commit, model), "model": model, "experiment": row.id}[by]].append(row)
    return [*alike.values()]


def _with_copied_costs(store: Store, tallies: dict[int, Tally]) -> dict[int, Tally]:
    """Earlier releases stored no cost for a run whose trials `--only-missing` had all copied."""
    unknown = [key for key, tally in tallies.items() if tally.cost_usd is None]
    return tallies | {
        row.id: tallies[row.id].model_copy(update={"cost_usd": cost_of_a_trial(store, row.id)})
        for row in store.experiments.columns("id", "settings", id=unknown)
        if row.settings.only_missing
    }


def _cost(tally: Tally) -> float:
    return float("inf") if tally.cost_usd is None else tally.cost_usd


def _frontier(order: list[int], scores: dict[int, float], tallies: dict[int, Tally]) -> set[int]:
    kept, best = set(), (float("inf"), float("inf"))
    for key in order:
        point = (_cost(tallies[key]), scores[key])
        if point[0] < best[0] or point == best:
            kept.add(key)
            best = point
    return kept


def _mean(tally: Tally, figure: Callable[[Any], float | None]) -> float | None:
    values = [figure(outcome) for outcome in tally.outcomes]
    known = [value for value in values if value is not None]
    return fmean(known, [outcome.tasks for outcome in tally.outcomes]) if len(known) == len(values) else None


class Cell(Frozen):
    model: str
    effort: str
    experiment: str | None = None
    score: float | None = None
    interval: Interval | None = None
    cost_usd: float | None = None
    command: str | None = None
    """If the cell has no score, the command that would give it one."""
    stale: tuple[str, ...] = ()
    """Of "image" and "dependencies", those in which it differs from the chosen experiment, or from a newer cell."""


class Matrix(Frozen):
    agent: str
    commit: str
    source_commit: str | None
    dirty: bool
    suite: str
    split: str
    models: list[str]
    efforts: list[str]
    cells: list[Cell]


def matrix(
    store: Store, shown: Shown, like: Experiment, models: Sequence[str], efforts: Sequence[str]
) -> Matrix:
    """Uses the experiments that differ from `like` only in model and effort. `models` and `efforts` add cells."""
    for effort in set(efforts) - set(_EFFORTS):
        raise VeroError(f"There is no effort '{effort}'. {suggest(effort, _EFFORTS)}")
    peers = [
        peer
        for peer in store.experiments.find(tasks_digest=like.tasks_digest, parent_id=None)
        if peer.snapshot.tree == like.snapshot.tree
        and set(changed_inputs(like.inputs, peer.inputs)) <= {"model"}
        and peer.settings.model
        and set(peer.settings.allow_model) == set(like.settings.allow_model) - {peer.settings.model}
        and peer.settings.embedding_model == like.settings.embedding_model
        and peer.settings.transcription_model == like.settings.transcription_model
        and shown(peer)
    ]
    peers.sort(key=lambda peer: (peer.complete, not differences(like, peer)))
    latest: dict[tuple[str, str], Experiment] = {
        (str(peer.settings.model), peer.settings.effort or "default"): peer for peer in peers
    }
    rows = sorted({*models, *(model for model, _ in latest)})
    if not rows:
        raise VeroError(f"{like.name} used no model. Name the models to compare with --models.")
    columns = sorted({*efforts, *(effort for _, effort in latest)} or {"default"}, key=_EFFORTS.index)
    prices = {peer.settings.model: peer.settings.price for peer in (*peers, like)}
    used = [like, *sorted(latest.values(), key=lambda peer: -peer.id)]
    stale = dict(zip((peer.name for peer in used), drift([*map(fingerprint_of, used)]), strict=True))

    def cell(model: str, effort: str) -> Cell:
        if not (found := latest.get((model, effort))):
            changes = {
                "model": model,
                "effort": None if effort == "default" else effort,
                "price": prices.get(model),
            }
            return Cell(model=model, effort=effort, command=run_command(like, **changes, only_missing=True))
        result: dict[str, Any] = {"command": f"vero resume {found.name}"}
        if found.complete:
            result = summarize(store, found).model_dump(include={"score", "interval", "cost_usd"})
        return Cell(
            model=model, effort=effort, experiment=found.name, stale=tuple(stale[found.name]), **result
        )

    return Matrix(
        agent=like.snapshot.name,
        commit=like.commit,
        source_commit=like.source_commit,
        dirty=like.snapshot.dirty,
        suite=like.suite,
        split=like.split,
        models=rows,
        efforts=columns,
        cells=[cell(model, effort) for model in rows for effort in columns],
    )
