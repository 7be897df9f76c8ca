"""The bounds and the prices of calls that carry audio."""

from dataclasses import replace

from vero.gateway.backends.audio import billed_seconds
from vero.gateway.bounds import TokenBounds, token_bounds
from vero.gateway.prices import Pricing, model_info, priced_by_second, pricing_of
from vero.gateway.prompts import PromptSize
from vero.gateway.routing import Route
from vero.gateway.wire.audio import clips, without_audio
from vero.gateway.wire.dialect import Dialect, Json
from vero.records.settings import ModelChoice

_LONGEST_TRANSCRIPT = 2000
"""In tokens, where LiteLLM lists no limit."""


def bounds_of(request: Json, dialect: Dialect, route: Route) -> TokenBounds:
    """As `token_bounds`, for any request: audio is bounded by its length, and not by its size."""
    if dialect.API == "speech":
        from vero.inference.audio import LONGEST_SECONDS

        return fixed_bounds(len(request["input"]), LONGEST_SECONDS)
    if dialect.API != "transcriptions":
        return token_bounds(without_audio(request), dialect, route)
    if priced_by_second(route.name):
        return replace(fixed_bounds(billed_seconds(route.name, request), 1), choices=0)
    longest = model_info(route.name).get("max_output_tokens") or _LONGEST_TRANSCRIPT
    return fixed_bounds(route.prompts.measure(without_audio(request)).most_by_size, longest)


def fixed_bounds(prompt: int, output: int) -> TokenBounds:
    """For a call whose output cannot be limited."""
    return TokenBounds(
        PromptSize(prompt, prompt, prompt, "unasked", (), 0), output, output, output, choices=1
    )


def pricing_for(model: ModelChoice, request: Json) -> Pricing | None:
    hears = "file" in request or bool(clips(request))
    return audio_pricing(model, hears, speaks="audio" in request.get("modalities", ()))


def audio_pricing(model: ModelChoice, hears: bool, speaks: bool) -> Pricing | None:
    """With what audio tokens cost beyond text. A price that the user gave is that of every token."""
    pricing = pricing_of(model)
    if model.price or not (pricing and (hears or speaks)):
        return pricing
    entry, text = model_info(model.name), pricing.tiers[0]
    return replace(
        pricing,
        audio_input=hears * max(0.0, entry.get("input_cost_per_audio_token", 0.0) - text.input),
        audio_output=speaks * max(0.0, entry.get("output_cost_per_audio_token", 0.0) - text.output),
    )
