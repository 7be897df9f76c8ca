"""A digest of what a campaign's optimizers tried and what came of it, read as an optimizer: nothing of test."""

from functools import cache

from vero.campaign.commits import Commits, message_of
from vero.campaign.contributions import Authorship, authorship
from vero.campaign.disclosure import ResultsView
from vero.campaign.standings import Standings
from vero.records.frozen import Frozen
from vero.records.stop_reason import StopReason
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.text import clip, first_few
from vero.versioning.files import changed_paths


class Attempt(Frozen):
    commit: str
    by: str | None = None
    parents: tuple[str, ...] = ()
    message: str
    files: str | None = None
    train: float | None = None
    validation: float | None = None
    on_train: tuple[str, ...] = ()
    """The ids of its experiments there."""
    outcome: str | None = None
    """Why it has no score, or cannot win."""

    @property
    def line(self) -> str:
        scores = {"train": self.train, "validation": self.validation}
        results = [f"{split} {score:.3g}" for split, score in scores.items() if score is not None]
        results += [self.outcome] if self.outcome else []
        whose = "".join(f" {word} {text}" for word, text in (("by", self.by), ("in", self.files)) if text)
        return f'{self.commit}{whose}, "{self.message}": {", ".join(results) or "no score on a whole split"}'


def attempts_of(store: Store, campaign: Campaign) -> list[Attempt]:
    """The baseline, then each commit that was evaluated on train or validation, oldest first."""
    view, commits = ResultsView(store, campaign), Commits(store, campaign)
    experiments = [each for each in view.experiments() if each.purpose != "must_pass"]
    authors, standings, files = (
        authorship(store, campaign),
        Standings(store, campaign),
        cache(commits.mirror.files),
    )
    found = []
    for commit in commits.all():
        if not (own := [each for each in experiments if each.commit == commit.commit]):
            continue
        author = authors.get(commit.commit, Authorship())
        scores = {run.split: view.summary(run).score for run in own if run.complete and not run.chosen}
        scores = {split: score and round(score, 4) for split, score in scores.items()}
        reasons = {run.reason for run in own}
        outcome = (
            "could not start"
            if reasons & StopReason.REFUNDED
            else "stopped early on validation, far behind"
            if StopReason.RACED in reasons
            else (barred := standings.obstacle(commit.tree)) and f"cannot win: {barred}"
        )
        changed = changed_paths(files(commit.parent), files(commit.commit)) if commit.parent else []
        found.append(
            Attempt(
                commit=commit.commit[:10],
                by=author.optimizer,
                parents=tuple(each[:10] for each in (commit.parent, author.merged) if each),
                message=clip(message_of(commit, own), 200),
                files=clip(first_few(changed), 200) or None,
                train=scores.get("train"),
                validation=scores.get("validation"),
                on_train=tuple(run.name for run in own if run.split == "train"),
                outcome=outcome,
            )
        )
    return found


def most_telling(attempts: list[Attempt], most: int) -> list[Attempt]:
    """The first, the best on validation and the latest, in their own order."""
    best = sorted(attempts, key=lambda each: -(each.validation or 0))[: most // 3]
    kept = list(dict.fromkeys([*attempts[:1], *best, *reversed(attempts)]))[:most]
    return [each for each in attempts if each in kept]
