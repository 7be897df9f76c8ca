"""Reads the values of `--env` from this process's environment, and keeps them out of what an agent leaves."""

import os
import re
from collections.abc import Mapping
from typing import Any

from vero.gateway.backends.endpoints import ENDPOINTS, variables_of
from vero.records.settings import RunSettings
from vero.records.stop_reason import StopReason
from vero.records.trial import Output
from vero.system.errors import VeroError
from vero.system.home import ARTIFACTS_VARIABLE
from vero.system.text import SHORTEST_SECRET, host_secrets, keep_secret, map_text, without_kept_secrets

_OTHER_PROVIDERS = "AZURE AZURE_OPENAI CEREBRAS COHERE FIREWORKS GEMINI MISTRAL TOGETHER TOGETHERAI XAI"
_ALWAYS_VEROS = {
    *(endpoint.key_variable for endpoint in ENDPOINTS.values()),
    *(f"{provider}_API_KEY" for provider in _OTHER_PROVIDERS.split()),
    *("ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "RAY_AUTH_TOKEN", "VERO_DATABASE_URL"),
}
_BUCKET_KEYS = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
_NOT_FOR_MODELS = re.compile(r"GOOGLE_(?!API_KEY|APPLICATION_)")
"""Such as the key of Google Maps, which only shares a prefix with Gemini's."""
_MOST_CHARACTERS = 100_000


def read_secrets(settings: RunSettings) -> dict[str, str]:
    """Raises if one is unset, cannot be kept secret, or is a key of vero's own under any name."""
    own = _veros_keys(settings) if settings.env else {}
    secrets = {name: os.environ.get(name, "") for name in settings.env}
    for name, value in secrets.items():
        keep_secret(value)
        if key := next((key for key, held in own.items() if key == name or (held and held in value)), None):
            which = "is" if key == name else f"holds {key},"
            raise VeroError(
                f"--env {name} {which} a key of a model's provider or of vero's store, which no agent is given. "
                "An agent reaches models through the gateway: see --model and --allow-model.",
                "bad_config",
            )
        if not value:
            raise VeroError(
                f"--env names {name}, which is not set here. vero stores no secret, so export it wherever the "
                "job is started or resumed.",
                StopReason.MISSING_SECRET,
            )
        if not SHORTEST_SECRET <= len(value.strip()) <= _MOST_CHARACTERS:
            raise VeroError(
                f"--env {name}: a secret must have {SHORTEST_SECRET} to {_MOST_CHARACTERS:,} characters, or it "
                "cannot be told from other text. Put a plain value under [env] in agent.toml.",
                "bad_config",
            )
        if value in (settings.command or ""):
            raise VeroError(
                f"--command holds the value of {name}, and commands are stored. Write '${name}' there, in "
                "single quotes.",
                "bad_config",
            )
    return secrets


def _veros_keys(settings: RunSettings) -> dict[str, str]:
    """By name, each with its value if that is long enough to know again."""
    models = settings.model_names
    secret = host_secrets()
    names = {name for model in models for name in variables_of(model) if os.environ.get(name) in secret}
    names = {name for name in names if not _NOT_FOR_MODELS.match(name)}
    names |= _ALWAYS_VEROS | (_BUCKET_KEYS if "://" in os.environ.get(ARTIFACTS_VARIABLE, "") else set())
    values = {name: os.environ.get(name, "").strip() for name in sorted(names)}
    return {name: value if len(value) >= SHORTEST_SECRET else "" for name, value in values.items()}


def without_secrets(output: Output, secrets: Mapping[str, str]) -> Output:
    """Done before grading, since a scorer may quote a part of the answer, or send it to a judge."""
    if not secrets:
        return output
    written: dict[str, Any] = output.model_dump(include={"answer", "log", "files", "facts"})
    return output.model_copy(update=map_text(written, without_kept_secrets, without_kept_secrets))
