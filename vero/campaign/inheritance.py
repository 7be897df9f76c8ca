"""`--from`: what a campaign takes over from an earlier one, and what it must not."""

import math

from vero.campaign.attempts import Attempt, attempts_of, most_telling
from vero.campaign.holdout import questions_of, recorded_questions
from vero.records.agent import STORED
from vero.records.frozen import Frozen
from vero.records.settings import RunSettings
from vero.records.suite import Suite
from vero.records.team import Origin
from vero.store.store import Store
from vero.store.tables import Campaign, Step
from vero.system.config import validate
from vero.system.errors import Refusal, VeroError
from vero.versioning.mirror import Mirror
from vero.versioning.source import commit_as_snapshot

NOTE, INHERITED = "note", "inherited"
"""The kinds of step for an optimizer's note, and for the `Inheritance` of a campaign."""
MOST_ATTEMPTS = 30
"""Of each earlier campaign."""
MOST_CAMPAIGNS = 3


class Lesson(Frozen):
    """What one earlier campaign tried."""

    campaign: str
    suite: str
    model: str | None
    winner: str
    tried: int
    attempts: tuple[Attempt, ...]
    """The most telling of those that it tried."""


class Inheritance(Frozen):
    lessons: tuple[Lesson, ...] = ()
    """Oldest first."""
    on_train: tuple[str, ...] = ()
    on_validation: tuple[str, ...] = ()
    """The digests of the questions that any campaign in the chain had in these splits."""


def earlier_campaign(store: Store, name: str) -> Campaign:
    campaign = store.campaigns.get(name)
    if campaign.state != "closed":
        raise VeroError(
            f"{campaign.name} has no winner to start from yet. Run `vero campaign finish {campaign.name}` first.",
            "no_winner",
        )
    if not campaign.winner:
        raise VeroError(f"{campaign.name} was abandoned, so it has no winner to start from.", "no_winner")
    return campaign


def winner_as_agent(store: Store, earlier: Campaign, mirror: Mirror) -> str:
    """What `--agent` would take. The winner's files become a first commit in `mirror`, with no history."""
    assert earlier.winner
    return STORED + commit_as_snapshot(mirror, Mirror(store.home).files(earlier.winner), earlier.baseline)


def settings_after(earlier: Campaign, given: RunSettings) -> RunSettings:
    """The earlier campaign's settings, under those that were given. A price or effort stays with its model."""
    kept, changes = (each.model_dump(exclude_defaults=True) for each in (earlier.settings, given))
    replaced = {"command", "entry", "route"} if given.command or given.entry else set()
    if given.model not in (None, earlier.settings.model):
        replaced |= {"price", "effort"}
    if given.network or given.allow_host:
        replaced |= {"network", "allow_host"}
    return validate(RunSettings, {k: v for k, v in kept.items() if k not in replaced} | changes, "Settings")


def inheritance_of(store: Store, campaign: Campaign) -> Inheritance:
    step = store.whole.steps.one(campaign_id=campaign.id, kind=INHERITED)
    return store.artifacts.get(step.artifact, Inheritance) if step and step.artifact else Inheritance()


def inherit(store: Store, earlier: Campaign, suite: Suite) -> Inheritance:
    """Refuses a suite that holds out a task on which the winner was made or chosen."""
    before, own = inheritance_of(store, earlier), recorded_questions(store, earlier)
    if own is None:
        raise Refusal(
            f"The tasks that {earlier.name} learned from are no longer known, so those that {suite.name} holds out "
            f"may be among them. Put its suite back as it was, or start without --from.",
            "sealed",
        )
    on_train, on_validation = (
        own["train"].union(before.on_train),
        own["validation"].union(before.on_validation),
    )
    now = questions_of(suite)
    seen = len(on_train & (now["validation"] | now["test"]) | on_validation & now["test"])
    if seen:
        raise Refusal(
            f"{suite.name} holds out {seen} task(s) on which the winner of {earlier.name} was made or chosen, so "
            "its scores on them would be too high, and its notes may quote them. Keep each task in the split that "
            "it had, as with the same split seed or a `split` column, or move those tasks to train.",
            "sealed",
        )
    attempts = attempts_of(store, earlier)
    lesson = Lesson(
        campaign=earlier.name,
        suite=earlier.suite,
        model=earlier.settings.model,
        winner=str(earlier.winner)[:10],
        tried=len(attempts) - 1,
        # Whoever had unsealed it may have put anything in a commit's message.
        attempts=() if earlier.unsealed else tuple(most_telling(attempts, MOST_ATTEMPTS)),
    )
    return Inheritance(
        lessons=(*before.lessons, lesson)[-MOST_CAMPAIGNS:],
        on_train=tuple(sorted(on_train)),
        on_validation=tuple(sorted(on_validation)),
    )


def origin_after(earlier: Campaign) -> Origin:
    return Origin(
        uid=earlier.uid, first_baseline=earlier.origin.first_baseline if earlier.origin else earlier.baseline
    )


def record_inheritance(store: Store, campaign: Campaign, earlier: Campaign, inheritance: Inheritance) -> str:
    """Stores it, with the notes that were written before anything ran on test. Returns what to tell the user."""
    on_test = store.experiments.columns("created_at", campaign_id=earlier.id, split="test")
    sealed_until = -math.inf if earlier.unsealed else min(row.created_at for row in on_test)
    notes = store.steps.find(campaign_id=earlier.id, kind=NOTE)
    kept = [note.title for note in notes if note.created_at < sealed_until]
    title, artifact = f"What {earlier.name} tried", store.artifacts.put(inheritance)
    store.steps.add(Step(campaign_id=campaign.id, kind=INHERITED, title=title, artifact=artifact))
    for text in kept:
        store.steps.add(Step(campaign_id=campaign.id, kind=NOTE, title=text))
    start = f"The baseline is the winner of {earlier.name}"
    if earlier.unsealed:
        return f"{start}. That was unsealed, so its notes and what it tried are left out."
    late = len(notes) - len(kept)
    left_out = f" {late} written after test scoring began are left out." if late else ""
    return f"{start}, with a digest of its {inheritance.lessons[-1].tried} commit(s) and {len(kept)} note(s).{left_out}"


def notes_of(store: Store, campaign_id: int) -> list[str]:
    """Those that an earlier campaign left, then this optimizer's own of every round."""
    steps = store.whole.steps.find(campaign_id=campaign_id, kind=NOTE)
    return [step.title for step in steps if step.member in (None, store.member)]
