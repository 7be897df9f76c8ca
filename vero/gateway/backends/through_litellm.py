"""Chat completions through LiteLLM, for providers with a wire format of their own."""

import asyncio
import json
import logging
import os
import re
import warnings
from contextlib import suppress
from functools import cache
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from vero.gateway.backends.direct import SILENCE_SECONDS
from vero.gateway.backends.endpoints import missing_key, trusted_bundle
from vero.gateway.backends.protocol import Outgoing, Reply
from vero.gateway.failures import Failure, check_reply, refusal
from vero.gateway.wire import chat
from vero.gateway.wire.dialect import Json, only, without
from vero.gateway.wire.reasoning import placed_thinking, segments
from vero.system.errors import ProviderError
from vero.system.text import well_formed

_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it loads whatever .env it finds
}

_LITELLM_KNOWS = {
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "n"),
    *("stop", "seed", "temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("logprobs", "top_logprobs", "reasoning_effort", "thinking", "verbosity", "prompt_cache_key"),
}
_NEEDS_A_SCHEMA = re.compile("anthropic/|(bedrock|vertex_ai)/.*claude")
"""Claude has no JSON mode without a schema, and LiteLLM then leaves the format out."""


@cache
def load_litellm() -> Any:
    """Takes seconds the first time, and touches no network."""
    os.environ.update(_OFFLINE)
    # Its types and replies set off pydantic's warnings, which say nothing that a user can act on.
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")
    import litellm

    litellm.suppress_debug_info = True
    litellm.telemetry = False
    logging.getLogger("LiteLLM").disabled = True
    return litellm


def check_keys(model: str) -> None:
    missing = load_litellm().validate_environment(model)["missing_keys"]
    # It also lists settings that have defaults, and cloud credentials that may come from a file or a role.
    if keys := [name for name in missing if name.endswith("_API_KEY")]:
        raise missing_key(model, [" or ".join(keys)])


class LiteLLMBackend:
    def __init__(self, model: str, **location: str) -> None:
        self._options = {"model": model, **location}
        self._litellm: Any = None

    async def prepare(self) -> None:
        if not self._litellm:
            litellm = await asyncio.to_thread(load_litellm)
            litellm.ssl_verify = str(trusted_bundle())
            self._litellm = litellm

    async def send(self, outgoing: Outgoing) -> Reply:
        # A copy, since LiteLLM changes messages, and later requests share them.
        request = from_json(to_json(without(outgoing.request, "stream")))
        messages = [part for message in request["messages"] for part in _in_order(message)]
        options = dict(self._options)
        if len(messages) > len(request["messages"]):
            # For Bedrock's Converse API LiteLLM sorts the thinking to the front again, but not for InvokeModel.
            options["model"] = re.sub("^bedrock/(?!.*/)(?=.*claude)", "bedrock/invoke/", options["model"])
        request["messages"] = messages
        probe = CallProbe()
        try:
            reply = await self._litellm.acompletion(
                **request,
                **options,
                drop_params=True,
                max_retries=0,
                timeout=SILENCE_SECONDS,
                logger_fn=probe.log,
            )
        except Exception as error:
            probe.check(request)
            raise failure_of(error, probe.sent) from None
        probe.check(request)
        body = from_json(well_formed(json.dumps(reply.model_dump(warnings=False), default=str)))
        check_reply(body, request)
        _drop_copies(body)
        _place_thinking(body, probe.answer)
        return Reply(body, reply.hidden_params.get("additional_headers") or {}, self._unsupported(request))

    async def close(self) -> None:
        if self._litellm:
            await self._litellm.close_litellm_async_clients()
            # It would give a closed client to the next experiment that runs on this event loop.
            self._litellm.in_memory_llm_clients_cache.flush_cache()

    def _unsupported(self, request: Json) -> tuple[str, ...]:
        """The fields that LiteLLM drops for this model. It passes on those that it does not know."""
        supported = self._litellm.get_supported_openai_params(self._options["model"])
        if supported is None:
            return ()
        known = without(request, "max_tokens", "max_completion_tokens").keys() & _LITELLM_KNOWS
        dropped = {name for name in known - set(supported) if (name, request[name]) != ("n", 1)}
        json_mode = request.get("response_format", {}).get("type") == "json_object"
        if json_mode and _NEEDS_A_SCHEMA.match(self._options["model"]):
            dropped.add("response_format")
        return tuple(sorted(dropped))


class LiteLLMEmbeddings(LiteLLMBackend):
    async def send(self, outgoing: Outgoing) -> Reply:
        probe = CallProbe()
        try:
            reply = await self._litellm.aembedding(
                **outgoing.request,
                **self._options,
                max_retries=0,
                timeout=SILENCE_SECONDS,
                logger_fn=probe.log,
            )
        except Exception as error:
            raise failure_of(error, probe.sent) from None
        return Reply(reply.model_dump(warnings=False))


class CallProbe:
    """How far a call got, from LiteLLM's documented `logger_fn` hook."""

    def __init__(self) -> None:
        self.sent = False
        self.answer: object = None

    def log(self, details: Json) -> None:
        self.sent = True
        self.answer = details.get("original_response") or self.answer

    def check(self, request: Json) -> None:
        """LiteLLM turns an ending that it does not know into `stop`, so the provider's own answer is read."""
        with suppress(ValueError):
            answer = json.loads(self.answer) if isinstance(self.answer, str | bytes) else self.answer
            if isinstance(answer, dict) and not answer.get("error"):
                check_reply(answer, request)


def _in_order(message: Json) -> list[Json]:
    """LiteLLM puts a message's thinking first, but joins assistant messages in the order given."""
    thoughts = message.get("thinking_blocks") or ()
    if not any("after" in thought for thought in thoughts):
        return [message]
    pieces = segments(thoughts, chat.text_of(message.get("content")), message.get("tool_calls") or ())
    return [
        {
            "role": "assistant",
            "content": text or None,
            "thinking_blocks": group or None,
            "tool_calls": calls or None,
        }
        for group, text, calls in pieces
    ]


def _drop_copies(completion: Json) -> None:
    """LiteLLM repeats parts of a message in a field of its own, which an agent would then send back."""
    for choice in completion["choices"]:
        message = choice["message"]
        fields = message.pop("provider_specific_fields", None) or {}
        if own := {name: value for name, value in fields.items() if value != message.get(name)}:
            message["provider_specific_fields"] = own


def _place_thinking(completion: Json, answer: object) -> None:
    """LiteLLM's reply does not say where each thinking block stood. The provider's own answer does."""
    for choice in completion["choices"][:1]:
        if thoughts := choice["message"].get("thinking_blocks"):
            with suppress(ValueError, LookupError, TypeError):
                raw: Any = from_json(answer) if isinstance(answer, str) else answer
                blocks = raw.get("content") or list(map(_from_bedrock, raw["output"]["message"]["content"]))
                for thought, found in zip(thoughts, placed_thinking(blocks), strict=True):
                    thought.update(only(found, "after"))


def _from_bedrock(block: Json) -> Json:
    kind = "thinking" if "reasoningContent" in block else "tool_use" if "toolUse" in block else "text"
    return {"type": kind, "text": block.get("text", "")}


def failure_of(error: Exception, sent: bool) -> Failure:
    """LiteLLM gives its own errors a provider's status, so blame goes by the cause at the root."""
    import httpx

    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for each in chain:
        if isinstance(each, httpx.HTTPStatusError):
            return refusal(each.response.status_code, each.response.text, each.response.headers)
    if missing := next((each for each in chain if isinstance(each, ImportError)), None):
        advice = "Run: pip install 'litellm[google]'" if "google" in str(missing).lower() else str(missing)
        raise ProviderError(
            f"This provider needs a package that is not installed. {advice}", "missing_package"
        )
    unreachable = (httpx.ConnectError, httpx.ConnectTimeout, aiohttp.ClientConnectorError)
    if any(isinstance(each, unreachable) for each in chain):
        return Failure("provider_unreachable", str(error))
    if any(isinstance(each, OSError | httpx.TransportError | load_litellm().Timeout) for each in chain):
        return Failure("reply_lost", str(error))
    if not sent and isinstance(chain[-1], LookupError | TypeError | AttributeError | ValueError):
        return Failure("bad_request", f"The request cannot be put to this provider: {chain[-1]}")
    return refusal(getattr(error, "status_code", 500), str(error), {})
