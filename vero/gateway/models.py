"""Model names: the spellings that users type, the one that vero keeps, and the dates when models retire."""

import re
from datetime import date, timedelta
from pathlib import Path

from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.backends.through_litellm import load_litellm
from vero.gateway.prices import listed_provider, model_info, pricing_of
from vero.records.example_models import MODEL, OPTIMIZER_MODEL
from vero.records.progress import Progress
from vero.records.settings import RunSettings
from vero.system.errors import VeroError, suggest

SYNTHETIC = "mock/synthetic"

_ALIASES = {"qwen": "dashscope", "kimi": "moonshot"}
_NAME = re.compile(r"([\w.-]+)[/:](\S.*)")


def canonical(name: str) -> str:
    """`provider/model`, from that, from `provider:model`, or from a well-known model's bare name."""
    name = name.strip()
    if not (parts := _NAME.fullmatch(name)):
        if provider := listed_provider(name):
            return f"{provider}/{name}"
        raise VeroError(
            f"The model '{name}' is not of the form PROVIDER/MODEL. Examples: {MODEL}, "
            f"local/HuggingFaceTB/SmolLM2-135M-Instruct, {SYNTHETIC}."
        )
    provider = _ALIASES.get(parts[1].lower(), parts[1].lower())
    full = f"{provider}/{parts[2]}"
    if provider == "local" and parts[2].startswith((".", "~")):
        # An evaluation may start in any folder, even an optimizer's worktree.
        return f"local/{Path(parts[2]).expanduser().resolve()}"
    if provider == "mock" and full != SYNTHETIC:
        raise VeroError(f"There is no model '{name}'. The only mock is {SYNTHETIC}.")
    known = [*ENDPOINTS, *_ALIASES, "local", "mock"]
    if provider not in known:
        known += [str(getattr(entry, "value", entry)) for entry in load_litellm().provider_list]
    if provider not in known:
        raise VeroError(f"The model '{name}' names no known provider. {suggest(provider, known)}")
    return full


def with_canonical_names(settings: RunSettings) -> RunSettings:
    """The order in which models were allowed is dropped too, since it changes no score."""
    single = ("model", "judge_model", "embedding_model", "transcription_model")
    names: dict[str, object] = {key: canonical(name) for key in single if (name := getattr(settings, key))}
    if settings.allow_model:
        if not settings.model:
            raise VeroError(
                "--allow-model adds to --model, which answers to every other name. Give that too."
            )
        names["allow_model"] = tuple(sorted({*map(canonical, settings.allow_model)} - {names["model"]}))
    if settings.model_price:
        prices = {canonical(name): price for name, price in settings.prices.items()}
        names["model_price"] = tuple(
            f"{name}={price[0]},{price[1]}" for name, price in sorted(prices.items())
        )
    return settings.model_copy(update=names)


def agent_choices(settings: RunSettings) -> list[str]:
    """The models that an agent can chat with, the default first, each with its price if that is known."""
    choices = []
    for model in filter(None, (settings.agent_model, *settings.allowed_models)):
        rates = pricing.tiers[0] if (pricing := pricing_of(model)) else None
        price = rates and f" (${1e6 * rates.input:g} in, ${1e6 * rates.output:g} out, per million tokens)"
        choices.append(model.name + (price or ""))
    return choices


NOTICE_PERIOD = timedelta(days=60)


def retirement_warning(model: str, today: date | None = None) -> str | None:
    """`model` is a canonical name."""
    today = today or date.today()
    if not (listed := model_info(model).get("deprecation_date")):
        return None
    day = date.fromisoformat(listed)
    advice = f"Choose a current model, such as {OPTIMIZER_MODEL if 'claude' in model else MODEL}."
    if day <= today:
        return f"{model} retired on {day}, so its provider may refuse it. {advice}"
    if day - today <= NOTICE_PERIOD:
        return f"{model} retires on {day}, and work on it cannot be resumed or repeated after that. {advice}"
    return None


def warn_of_retirement(progress: Progress, *models: str | None) -> None:
    for model in dict.fromkeys(canonical(name) for name in models if name):
        if warning := retirement_warning(model):
            progress.say(f"Warning: {warning}")
