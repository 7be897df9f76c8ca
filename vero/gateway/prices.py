"""What a model costs and can do, read from LiteLLM's bundled table without importing LiteLLM."""

import importlib.util
import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic_core import from_json

from vero.records.settings import ModelChoice

_LONG_PROMPT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")
_CACHE_WRITE_FACTOR, _HOUR_CACHE_WRITE_FACTOR = 1.25, 2.0
"""What Anthropic and OpenAI charge for a cache write, as multiples of the input price. Used if none is listed."""

CacheWrites = Literal["unasked", "short", "hour"]
"""The writes to the prompt cache that a request asks for: none, for the default time, or for an hour."""


@dataclass(frozen=True)
class Usage:
    """Tokens. `input` includes those read from and written to the provider's prompt cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    hour_cache_write: int = 0
    """The part of `cache_write` that is kept for an hour, at a higher price."""
    hours_reported: bool = field(default=False, compare=False)
    """The provider said how long its cache writes are kept. Many report only their sum."""
    audio_input: int | None = field(default=None, compare=False)
    audio_output: int | None = field(default=None, compare=False)
    """The parts that are audio, and not read from the cache. None if the provider did not say, so all may be."""


@dataclass(frozen=True)
class Rates:
    """Dollars per token, for prompts of more than `above` tokens."""

    above: float
    input: float
    output: float
    cache_read: float
    cache_write: float
    hour_cache_write: float


@dataclass(frozen=True)
class Pricing:
    """A model's prices. A whole call is charged at the highest tier that its prompt reaches."""

    tiers: tuple[Rates, ...]
    per_request: float = 0.0
    writes_unasked: bool = True
    """The provider may write a prompt to its cache, and charge for that, without being asked."""
    audio_input: float = 0.0
    audio_output: float = 0.0
    """What an audio token costs beyond a text token, for a call that has any."""

    @cached_property
    def free(self) -> bool:
        return self.worst_case(10**9) == (0, 0)

    def cost(self, usage: Usage) -> float:
        rates = self._tiers_reached(usage.input)[-1]
        return (
            self.per_request
            + max(0, usage.input - usage.cache_read - usage.cache_write) * rates.input
            + usage.cache_read * rates.cache_read
            + max(0, usage.cache_write - usage.hour_cache_write) * rates.cache_write
            + usage.hour_cache_write * rates.hour_cache_write
            + usage.output * rates.output
            + (usage.input if usage.audio_input is None else usage.audio_input) * self.audio_input
            + (usage.output if usage.audio_output is None else usage.audio_output) * self.audio_output
        )

    def worst_case(self, input_tokens: int, writes: CacheWrites = "hour") -> tuple[float, float]:
        """In dollars: the most that a prompt of up to this size can cost, and the most for each output token."""
        tiers = self._tiers_reached(input_tokens)
        possible = [rate for rates in tiers for rate in (rates.input, rates.cache_read)]
        if writes != "unasked" or self.writes_unasked:
            possible += [rates.cache_write for rates in tiers]
        if writes == "hour":
            possible += [rates.hour_cache_write for rates in tiers]
        per_token = max(rates.output for rates in tiers) + self.audio_output
        return self.per_request + input_tokens * (max(possible) + self.audio_input), per_token

    def _tiers_reached(self, input_tokens: int) -> list[Rates]:
        return [self.tiers[0], *(rates for rates in self.tiers[1:] if input_tokens > rates.above)]


@lru_cache(1000)
def pricing_of(model: ModelChoice) -> Pricing | None:
    """The user's price, or else the listed one. None if there is neither."""
    price = model.price or ((0.0, 0.0) if model.name.startswith(("local/", "mock/")) else None)
    entry, claude = _in_tokens(model.name), "claude" in model.name
    writes_unasked = not (claude and model.name.startswith(("anthropic/", "bedrock/", "vertex_ai/")))
    embeds = entry.get("mode") == "embedding"
    if price:
        flat = {"input_cost_per_token": price[0] / 1e6, "output_cost_per_token": price[1] / 1e6}
        return Pricing((_rates(flat, 0, charges_writes=True),), writes_unasked=writes_unasked)
    if "input_cost_per_token" in entry and ("output_cost_per_token" in entry or embeds):
        steps = filter(None, map(_LONG_PROMPT.fullmatch, entry))
        tiers = [_rates(entry, 0, claude), *(_rates(entry, int(s[2]) * 1000, claude, s[1]) for s in steps)]
    else:
        priced = (tier for tier in entry.get("tiered_pricing", ()) if "output_cost_per_token" in tier)
        tiers = [_rates(tier, tier["range"][0], claude) for tier in priced]
    tiers.sort(key=lambda rates: rates.above)
    return Pricing(tuple(tiers), entry.get("input_cost_per_request", 0.0), writes_unasked) if tiers else None


def priced_by_second(name: str) -> bool:
    """Of a transcription model. One that LiteLLM does not list is taken to be, as Whisper is."""
    return not model_info(name).get("input_cost_per_token")


def _in_tokens(name: str) -> dict[str, Any]:
    """A model's entry, in which a second of audio or a character to be spoken counts as a token."""
    entry = model_info(name)
    if entry.get("mode") == "audio_transcription" and priced_by_second(name):
        read = entry.get("input_cost_per_second") or entry.get("output_cost_per_second")
        return {"input_cost_per_token": read, "output_cost_per_token": 0.0} if read else {}
    if entry.get("mode") == "audio_speech":
        read = entry.get("input_cost_per_character") or entry.get("input_cost_per_token")
        said = entry.get("output_cost_per_second") or 32 * entry.get("output_cost_per_audio_token", 0.0)
        return {"input_cost_per_token": read, "output_cost_per_token": said} if read else {}
    return entry


@lru_cache(1000)
def model_info(name: str) -> dict[str, Any]:
    """LiteLLM's entry for a canonical name, with its prices, limits and abilities; empty if it has none."""
    provider, _, model = name.partition("/")
    if provider in ("local", "mock"):
        return {}
    table = _table()
    bare = table.get(model, {})
    return dict(table.get(name) or (bare if bare.get("litellm_provider", "").startswith(provider) else {}))


def listed_provider(model: str) -> str | None:
    """Whose model a bare name is, for the two makers whose names are commonly given bare."""
    provider = _table().get(model, {}).get("litellm_provider")
    return str(provider) if provider in ("openai", "anthropic") else None


def litellm_file(name: str) -> Path:
    package = importlib.util.find_spec("litellm")
    assert package and package.origin
    return Path(package.origin).parent / name


def _table() -> Any:
    return from_json(litellm_file("model_prices_and_context_window_backup.json").read_bytes())


def _rates(entry: dict[str, Any], above: float, charges_writes: bool, suffix: str = "") -> Rates:
    def rate(name: str, default: float) -> float:
        return float(entry.get(name + suffix) or entry.get(name) or default)

    def write_rate(name: str, default: float) -> float:
        """Where a tier lists none, it rises with that tier's input price."""
        base = entry.get("input_cost_per_token")
        scaled = (entry.get(name) or 0) * plain / base if base else entry.get(name)
        return float(entry.get(name + suffix) or scaled or default)

    plain = rate("input_cost_per_token", 0.0)
    write = write_rate(
        "cache_creation_input_token_cost", plain * _CACHE_WRITE_FACTOR if charges_writes else plain
    )
    hour_write = max(write, plain * _HOUR_CACHE_WRITE_FACTOR) if charges_writes else write
    return Rates(
        above=above,
        input=plain,
        output=max(rate("output_cost_per_token", 0.0), rate("output_cost_per_reasoning_token", 0.0)),
        cache_read=rate("cache_read_input_token_cost", plain),
        cache_write=write,
        hour_cache_write=write_rate("cache_creation_input_token_cost_above_1hr", hour_write),
    )
