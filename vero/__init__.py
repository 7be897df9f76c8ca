"""vero lets a coding agent improve another agent, under a budget, and tells you whether the gain is real.

The names in `__all__` are the Python API. Each loads on first use, so that the command starts quickly.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from vero.moved import MovedModules

if TYPE_CHECKING:
    from vero.analysis.comparison import Comparison as Comparison
    from vero.analysis.summary import Summary as Summary
    from vero.analysis.trace import Trace as Trace
    from vero.api.campaigns import *  # noqa: F403
    from vero.api.changes import check as check
    from vero.api.checks import check_model as check_model
    from vero.api.efforts import run_efforts as run_efforts
    from vero.api.maintenance import delete as delete
    from vero.api.results import *  # noqa: F403
    from vero.api.running import *  # noqa: F403
    from vero.checks.change import CheckResult as CheckResult
    from vero.records.settings import *  # noqa: F403
    from vero.system.errors import VeroError as VeroError

_EXPORTS = {
    "api.campaigns": (
        *("optimize", "estimate", "start", "evaluate", "submit", "finish", "apply", "extend", "abandon"),
        *("resume_campaign", "verdict", "list_campaigns", "Verdict", "Estimate"),
    ),
    "api.changes": ("check", "CheckResult"),
    "api.checks": ("check_model", "ModelCheck"),
    "api.maintenance": ("delete",),
    "api.results": ("experiments", "summary", "compare", "trials", "trace", "table", "Trial", "Trace"),
    "api.running": ("run", "resume", "rerun", "regrade", "regrade_many", "stop", "Interrupted"),
    "api.efforts": ("run_efforts",),
    "api.common": ("Summary", "Comparison"),
    "records.progress": ("Progress",),
    "records.settings": ("RunSettings", "CampaignSettings"),
    "system.errors": ("VeroError",),
}

sys.meta_path.insert(0, MovedModules())


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"vero.{module}"), name)
    raise AttributeError(f"module 'vero' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [name for names in _EXPORTS.values() for name in names]


if not TYPE_CHECKING:  # A type checker cannot read a computed list, and takes the imports above instead.
    __all__ = __dir__()
