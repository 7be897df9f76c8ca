"""Reads the arguments of `optimize`, `start` and `estimate`: keywords, optimizers, and what `--from` fills in."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from vero.analysis.provenance import setting_flags
from vero.api.common import (
    StrPath,
    id_of,
    open_store,
    with_keywords,
)
from vero.api.functions import AgentLike, agent_source
from vero.campaign.inheritance import earlier_campaign, settings_after, winner_as_agent
from vero.drivers.protocol import Optimizer
from vero.drivers.registry import load_optimizers
from vero.records.progress import Progress
from vero.records.settings import CampaignSettings, RunSettings
from vero.suites.given_rows import SuiteLike
from vero.system.errors import VeroError, suggest
from vero.versioning.mirror import Mirror

Optimizers = StrPath | Sequence[StrPath]


def what_to_run(
    agent: AgentLike | None,
    suite: SuiteLike | None,
    settings: RunSettings,
    rules: CampaignSettings | None,
    home: StrPath | None,
    mirror: Mirror | None,
    progress: Progress,
) -> tuple[str, SuiteLike, RunSettings]:
    """The agent, suite and settings, which `--from` takes from the earlier campaign."""
    if not (rules and rules.continues):
        if agent is None or suite is None:
            raise VeroError(
                f"Give --{'agent' if agent is None else 'suite'}, or continue a campaign with --from."
            )
        source, settings = agent_source(agent, settings)
        return source, suite, settings
    with open_store(home) as store:
        earlier = earlier_campaign(store, rules.continues)
        source = winner_as_agent(store, earlier, mirror or Mirror(store.home))
    if agent is not None:
        progress.say(
            f"The agent that was named is not used: --from starts from the winner of {earlier.name}."
        )
    merged = settings_after(earlier, settings)
    if taken := [name for name, value in merged if value != getattr(settings, name)]:
        progress.say(f"As in {earlier.name}: {shlex.join(setting_flags(merged, set(taken)))}")
    return source, earlier.suite_source if suite is None else suite, merged


def read_keywords(
    settings: RunSettings | None,
    optimizer: Optimizers | None,
    model: str | None,
    options: Mapping[str, JsonValue] | None,
    keywords: Mapping[str, Any],
    home: StrPath | None,
) -> tuple[RunSettings, dict[str, Any], Optimizer | None]:
    """Sorts keywords into the run's settings, the values for `CampaignSettings`, and the optimizer's options."""
    run, rules, options = {}, {}, dict(options or {})
    known = [*RunSettings.model_fields, *CampaignSettings.model_fields, "template", "observe"]
    for given, value in keywords.items():
        key = {
            "cap": "limits",
            "from": "continues",
            "from_": "continues",
            "optimizer_mount": "optimizer_mounts",
        }.get(given, given)
        if key.startswith("optimizer_") or key in ("template", "observe"):
            options[key.removeprefix("optimizer_")] = value
        elif key not in known:
            raise VeroError(f"Settings: unknown key '{key}'. {suggest(key, [*known, 'cap'])}", "bad_config")
        elif key in RunSettings.model_fields:
            run[key] = value
        elif key == "continues" and not isinstance(value, str | None):
            with open_store(home) as store:
                rules[key] = id_of(value, store)
        else:
            rules[key] = value
    if not optimizer and (options or model):
        raise VeroError(
            f"'{next(iter(options), 'optimizer_model')}' is an option of an optimizer, and none is named."
        )
    names = [optimizer] if isinstance(optimizer, str | Path) else optimizer or []
    chosen = load_optimizers([*map(str, names)], model, to_jsonable_python(options)) if optimizer else None
    return with_keywords(RunSettings, settings, run), rules, chosen
