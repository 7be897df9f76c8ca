"""What the pages of campaigns and studies hold."""

import json

from vero.campaign.holdout import HOLDOUT_STEP
from vero.campaign.verdict import CampaignResult, verdict_of
from vero.records.frozen import Frozen
from vero.reports.paging import Paged, Paging
from vero.store.tables import Step
from vero.studies.records import StudyResults, StudySummary
from vero.studies.results import study_results, study_summary
from vero.system.text import clip

ROWS = 10
STEP_ROWS = 100
STEP_CHARACTERS = 6_000


class CampaignsPage(Frozen):
    campaigns: list[CampaignResult]
    paging: Paging


class StepView(Frozen):
    kind: str
    title: str
    commit: str | None
    content: str


class CampaignPage(Frozen):
    campaign: CampaignResult
    running: bool
    steps: list[StepView]
    paging: Paging


class StudiesPage(Frozen):
    studies: list[StudySummary]
    paging: Paging


class StudyPage(Frozen):
    study: StudyResults


class CampaignPages(Paged):
    def campaigns(self) -> CampaignsPage:
        campaigns = self.view.store.campaigns
        paging, rows = self._slice(campaigns.count(), ROWS)
        found = campaigns.find(newest_first=True, **rows)
        return CampaignsPage(
            campaigns=[verdict_of(self.view, each, edits=False) for each in found], paging=paging
        )

    def campaign(self, name: str, by: str | None = None) -> CampaignPage:
        store = self.view.store
        campaign = store.campaigns.get(name)
        kinds = {step.kind for step in store.steps.columns("kind", campaign_id=campaign.id)} - {HOLDOUT_STEP}
        paging, rows = self._slice(store.steps.count(campaign_id=campaign.id, kind=kinds), STEP_ROWS)
        steps = [self._step(step) for step in store.steps.find(campaign_id=campaign.id, kind=kinds, **rows)]
        verdict = verdict_of(self.view, campaign, by=by)
        return CampaignPage(campaign=verdict, running=campaign.running, steps=steps, paging=paging)

    def studies(self) -> StudiesPage:
        studies = self.view.store.studies
        paging, rows = self._slice(studies.count(), ROWS)
        found = studies.find(newest_first=True, **rows)
        return StudiesPage(studies=[study_summary(self.view, each) for each in found], paging=paging)

    def study(self, name: str) -> StudyPage:
        return StudyPage(study=study_results(self.view, self.view.store.studies.get(name)))

    def _step(self, step: Step) -> StepView:
        content = self.view.store.artifacts.get_json(step.artifact) if step.artifact else None
        text = (
            ""
            if content is None
            else clip(json.dumps(content, indent=2, ensure_ascii=False), STEP_CHARACTERS)
        )
        return StepView(kind=step.kind, title=step.title, commit=step.commit, content=text)
