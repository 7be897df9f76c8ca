"""The toolsets, by name."""

from collections.abc import Iterable
from typing import Literal

from vero.records.progress import SILENT, Progress
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.plugins import PluginRegistry
from vero.toolsets.dataset_viewer import DatasetViewer
from vero.toolsets.experiment_runner import ExperimentRunner
from vero.toolsets.experiment_viewer import ExperimentViewer
from vero.toolsets.observations import ObservedToolbox
from vero.toolsets.team import Share, Team
from vero.toolsets.toolbox import Toolbox

Observe = Literal["tools", "files"]

CORE = (ExperimentRunner, ExperimentViewer, DatasetViewer)
OPTIONAL_TOOLSETS = PluginRegistry(
    "toolset",
    "vero.toolsets",
    {
        "read": "vero.toolsets.files:FileViewer",
        "edit": "vero.toolsets.files:FileEditor",
        "shell": "vero.toolsets.shell:Shell",
        "git": "vero.toolsets.git:Git",
        "resources": "vero.toolsets.files:Resources",
        "notes": "vero.toolsets.memory:Notes",
        "plan": "vero.toolsets.memory:Planner",
        "web": "vero.toolsets.web:Web",
    },
)
DEFAULT_TOOLSETS = ("read", "edit", "shell", "git", "resources", "notes", "plan")
"""Those that need no network and no model."""


def toolbox_for(
    store: Store,
    campaign: Campaign,
    progress: Progress = SILENT,
    enabled: Iterable[str] = (),
    observe: Observe = "tools",
    more: Iterable[object] = (),
) -> Toolbox:
    """With `observe="files"`, files replace the two viewers. Call the tools inside `toolbox.ready()`."""
    kinds = [*(CORE if observe == "tools" else (ExperimentRunner,)), *map(OPTIONAL_TOOLSETS.load, enabled)]
    if store.member:
        kinds += [Team] if campaign.optimizer else [Team, Share]
    toolsets = [*(kind(store, campaign.id, progress) for kind in kinds), *more]
    return (Toolbox if observe == "tools" else ObservedToolbox)(store, campaign.id, toolsets)


def mark_not_isolated(store: Store, campaign: Campaign) -> None:
    """Records that an optimizer outside vero's sandbox has used the tools. The verdict will say so."""
    if campaign.state == "open" and not campaign.exposed:
        store.campaigns.update(campaign.id, exposed=True)


def outside_toolbox(store: Store, campaign: Campaign, progress: Progress = SILENT) -> Toolbox:
    mark_not_isolated(store, campaign)
    return toolbox_for(store, campaign, progress, DEFAULT_TOOLSETS)
