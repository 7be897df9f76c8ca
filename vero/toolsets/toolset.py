"""The base class of toolsets, which gives them the campaign, its commits and its disclosed results."""

from dataclasses import dataclass

from vero.campaign.commits import Commits
from vero.campaign.disclosure import ResultsView
from vero.records.progress import SILENT, Progress
from vero.store.store import Store
from vero.store.tables import Campaign, Experiment
from vero.toolsets.digits import shortened
from vero.toolsets.toolbox import Reply

_BRIEF = ("id", "commit", "split", "status", "reason", "score", "interval", "trials", "cost_usd", "message")
_WHERE_SET = (
    "detail",
    "unknown",
    "faults",
    "capped",
    "truncated",
    "slow_model",
    "synthetic",
    "notices",
    "caveats",
)


@dataclass(frozen=True)
class Toolset:
    store: Store
    campaign_id: int
    progress: Progress = SILENT

    @property
    def campaign(self) -> Campaign:
        return self.store.campaigns.get(self.campaign_id)

    @property
    def view(self) -> ResultsView:
        return ResultsView(self.store, self.campaign)

    window = view  # Its released name.

    @property
    def commits(self) -> Commits:
        return Commits(self.store, self.campaign)

    def describe(self, experiment: Experiment) -> Reply:
        """The experiment's summary as a tool's reply, without the fields that are the same for the whole campaign."""
        view = self.view
        summary = view.summary(experiment).model_dump()
        reply = {key: summary[key] for key in (*_BRIEF, "source_commit", "dirty")}
        if usage := view.trial_usage(experiment):
            reply |= {"trial_cost_usd": usage["cost"], "latency": usage["latency"]}
        if experiment.member:
            reply["by"] = experiment.member
        if experiment.purpose == "probe":
            reply["probe"] = True
        if len(by_model := summary["spend_by_model"] or {}) > 1:
            reply["cost_by_model"] = {
                name: spend["cost_without_reuse_usd"] for name, spend in by_model.items()
            }
        return shortened(reply | {key: summary[key] for key in _WHERE_SET if summary[key]})
