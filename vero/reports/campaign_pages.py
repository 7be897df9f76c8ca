"""What the pages of campaigns, studies and checks hold."""

from collections.abc import Sequence

from vero.campaign.applying import winner_patch
from vero.campaign.commits import Commits
from vero.campaign.holdout import HOLDOUT_STEP
from vero.campaign.verdict import CampaignResult, verdict_of
from vero.checks.background import CheckState, check_state
from vero.drivers.trajectory import CONTEXT
from vero.records.frozen import Frozen
from vero.reports.commit_tree import TreePart, commit_tree
from vero.reports.notes import NoteView, notes_on
from vero.reports.paging import Paged, Paging
from vero.reports.steps import StepView, step_view
from vero.store.tables import Campaign
from vero.studies.records import StudyResults, StudySummary
from vero.studies.results import study_results, study_summary
from vero.system.errors import Refusal, VeroError
from vero.system.text import clip
from vero.versioning.mirror import Mirror

ROWS = 10
STEP_ROWS = 100
LATEST_STEPS = 15
DIFF_CHARACTERS = 200_000
PATCH_BYTES = 5_000_000
"""A larger patch is left out of a report."""


class CampaignsPage(Frozen):
    campaigns: list[CampaignResult]
    paging: Paging


class CampaignPage(Frozen):
    campaign: CampaignResult
    running: bool
    steps: list[StepView]
    paging: Paging
    latest_steps: Sequence[StepView] = ()
    """The newest first, if they are not all on this page."""
    study: str | None = None
    tree: Sequence[TreePart] = ()
    reserve_usd: float = 0
    """Set aside for final scoring."""
    diff: str | None = None
    """From the baseline to a winner that is another commit."""
    patch: bytes | None = None
    """In a report: the same, whole, for `git apply`."""
    has_repository: bool = False
    """The agent came from a git commit, so the winner can go on a branch."""
    sealed: str | None = None
    """Why there are no steps and no diff: they may quote train tasks that another campaign now holds out."""
    notes: Sequence[NoteView] = ()


class StudiesPage(Frozen):
    studies: list[StudySummary]
    paging: Paging


class StudyPage(Frozen):
    study: StudyResults


class ChecksPage(Frozen):
    checks: list[CheckState]
    paging: Paging


class CheckPage(Frozen):
    check: CheckState


class CampaignPages(Paged):
    def campaigns(self) -> CampaignsPage:
        campaigns = self.view.store.campaigns
        paging, rows = self._slice(campaigns.count(), ROWS)
        found = campaigns.find(newest_first=True, **rows)
        return CampaignsPage(
            campaigns=[verdict_of(self.view, each, edits=False) for each in found], paging=paging
        )

    def campaign(self, name: str, by: str | None = None) -> CampaignPage:
        view, store = self.view, self.view.store
        campaign = store.campaigns.get(name)
        verdict = verdict_of(view, campaign, by=by)
        parents = {each.commit: each.parent for each in Commits(store, campaign).all()}
        reserves = [each.reserve for each in view.budget(campaign) if each.name == "dollars"]
        page = CampaignPage(
            campaign=verdict,
            running=verdict.status == "running",
            steps=[],
            paging=Paging.of(1, 0, 1),
            study=f"s{campaign.study_id}" if campaign.study_id else None,
            has_repository=bool(
                (campaign.origin.first_baseline if campaign.origin else campaign.baseline).source_commit
            ),
            tree=commit_tree(verdict, parents),
            reserve_usd=sum(reserves) if verdict.state == "open" else 0,
            notes=notes_on(view, view.experiments(campaign_id=campaign.id)),
        )
        try:
            view.policy.require_train_shown(campaign.id)
        except Refusal as refusal:
            return page.model_copy(update={"sealed": refusal.message})
        return page.model_copy(
            update=self._steps(campaign) | self._winners_diff(store.campaigns.get(name), verdict)
        )

    def patch(self, name: str) -> bytes:
        campaign = self.view.store.campaigns.get(name)
        self.view.policy.require_train_shown(campaign.id)
        if not (patch := winner_patch(self.view.store, campaign)):
            raise VeroError(
                f"No commit of {campaign.name} beat the baseline, so there is no patch.", "not_found"
            )
        return patch

    def studies(self) -> StudiesPage:
        studies = self.view.store.studies
        paging, rows = self._slice(studies.count(), ROWS)
        found = studies.find(newest_first=True, **rows)
        return StudiesPage(studies=[study_summary(self.view, each) for each in found], paging=paging)

    def study(self, name: str) -> StudyPage:
        return StudyPage(study=study_results(self.view, self.view.store.studies.get(name)))

    def checks(self) -> ChecksPage:
        checks = self.view.store.checks
        paging, rows = self._slice(checks.count(), ROWS)
        found = checks.find(newest_first=True, **rows)
        return ChecksPage(checks=[check_state(self.view, each) for each in found], paging=paging)

    def check(self, name: str) -> CheckPage:
        return CheckPage(check=check_state(self.view, self.view.store.checks.get(name)))

    def _steps(self, campaign: Campaign) -> dict[str, object]:
        store = self.view.store
        rows = store.steps.columns("id", "kind", "created_at", campaign_id=campaign.id)
        rows = sorted(
            (row for row in rows if row.kind not in (HOLDOUT_STEP, CONTEXT)), key=lambda row: row.created_at
        )
        paging, cut = self._slice(len(rows), STEP_ROWS)
        numbered = list(enumerate((row.id for row in rows), 1))

        def views(chosen: list[tuple[int, int]]) -> list[StepView]:
            own = {"campaign_id": campaign.id} if self.whole else {"id": [key for _, key in chosen]}
            found = {step.id: step for step in store.steps.find(**own)}
            return [step_view(store, found[key], number) for number, key in chosen]

        latest = views(numbered[: -LATEST_STEPS - 1 : -1]) if paging.page < paging.pages else []
        return {
            "steps": views(numbered[cut["skip"] :][: cut["first"]]),
            "latest_steps": latest,
            "paging": paging,
        }

    def _winners_diff(self, campaign: Campaign, verdict: CampaignResult) -> dict[str, object]:
        if not verdict.winner or verdict.winner == verdict.baseline:
            return {}
        store = self.view.store
        diff = Mirror(store.home).diff(verdict.baseline.commit, verdict.winner.commit)
        patch = winner_patch(store, campaign) if self.whole else None
        return {
            "diff": clip(diff, DIFF_CHARACTERS),
            "patch": patch if len(patch or b"") <= PATCH_BYTES else None,
        }
