"""How the gateway reaches each model: in which formats, through which back end, and how fast."""

import asyncio
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from vero.gateway.backends.audio import open_audio_backend
from vero.gateway.backends.direct import DirectBackend
from vero.gateway.backends.embedding import EmbeddingBackend
from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.backends.in_process import InProcessBackend, Synthetic, SyntheticEmbeddings
from vero.gateway.backends.protocol import Backend
from vero.gateway.backends.through_litellm import LiteLLMBackend, LiteLLMEmbeddings, check_keys, load_litellm
from vero.gateway.failures import Failure
from vero.gateway.model_rules import is_reasoning_model
from vero.gateway.models import canonical
from vero.gateway.prompts import PromptCounts
from vero.gateway.retries import UNREACHABLE_SECONDS, Throttle
from vero.gateway.wire.dialect import Api
from vero.system.errors import ProviderError, VeroError


@dataclass
class Route:
    """One model, with the state that all calls to it share."""

    name: str
    backends: dict[Api, Backend]
    """An embedding model has only `embeddings`. Any other has `chat`, into which the rest can be translated."""
    url: str = ""
    chat_output_field: str = "max_tokens"
    """The field that limits a chat reply. Ollama ignores the newer name; a model that needs it says so."""
    compatible: bool = False
    """The server is at another address than OpenAI's, so it may have only a part of that API."""
    workarounds: dict[Hashable, set[str]] = field(default_factory=dict)
    """What got past the provider's refusals, for each kind of request. See `Adapter`."""
    throttle: Throttle = field(default_factory=Throttle)
    broken: ProviderError | None = None
    """Set once no further call can succeed."""
    prompts: PromptCounts = field(default_factory=PromptCounts)

    def explain(self, failure: Failure) -> ProviderError:
        """A failure in words for the user, with what to do next."""
        endpoint = ENDPOINTS.get(self.name.partition("/")[0])
        key = endpoint.key_variable if endpoint else "the provider's key"
        url = endpoint.url_variables[0] if endpoint else "the provider's address"
        what, advice = {
            "bad_request": ("refused the request", ""),
            "key_refused": ("refused the key", f"Check {key}."),
            "unknown_model": ("does not know that model", f"Check the model's name, and {url}."),
            "quota_spent": ("says that the quota is spent", "Add credit, or wait until it is renewed."),
            "rate_limited": ("keeps refusing calls as too many", "Check the account's rate limits."),
            "provider_unreachable": ("cannot be reached", f"Check the network, and {url}."),
            "settings_refused": (
                "refused the limit on output that a cap needs",
                "Have the agent send a max_tokens that the model accepts.",
            ),
        }.get(failure.kind, ("failed", "Try again when it has recovered."))
        if failure.kind == "unknown_model" and self.compatible and not urlsplit(self.url).path:
            advice = f"Check the model's name, and {url}: on most servers it must end in /v1."
        message = f"The provider of {self.name} {what} ({failure.message.rstrip('.')}). {advice}"
        return ProviderError(message.strip(), failure.kind)

    async def close(self) -> None:
        for backend in set(self.backends.values()):
            await backend.close()


async def open_route(name: str) -> Route:
    """Finds the key, or loads the model. It makes no call."""
    provider, _, model = name.partition("/")
    if provider == "mock":
        return Route(name, {"chat": InProcessBackend(Synthetic(), name)})
    if provider == "local":
        from vero.inference.model import load

        local = await load(model)
        return Route(name, {"chat": InProcessBackend(local, name)}, throttle=Throttle(local.slots))
    if provider not in ENDPOINTS:
        await asyncio.to_thread(load_litellm)
        check_keys(name)
        return Route(name, {"chat": LiteLLMBackend(name)})
    endpoint = ENDPOINTS[provider]
    url, key = endpoint.url(), endpoint.key(name)
    if provider == "anthropic":
        url = url.removesuffix("/v1")
        native = DirectBackend(f"{url}/v1", key, model)
        return Route(name, {"messages": native, "chat": LiteLLMBackend(name, api_base=url, api_key=key)}, url)
    direct = DirectBackend(url, key, model)
    if provider != "openai":
        return Route(name, {"chat": direct}, url)
    limit = "max_completion_tokens" if is_reasoning_model(name) or not endpoint.moved else "max_tokens"
    return Route(name, {"chat": direct, "responses": direct}, url, limit, compatible=endpoint.moved)


async def open_embedding_route(name: str) -> Route:
    provider, _, model = name.partition("/")
    route = Route(name, {})
    backend: Backend
    if provider == "mock":
        backend = InProcessBackend(SyntheticEmbeddings(), name)
    elif provider == "local":
        from vero.inference.model import load

        local = await load(model, embeddings=True)
        backend, route.throttle = InProcessBackend(local, name), Throttle(local.slots)
    elif provider == "anthropic":
        raise VeroError(f"{name} cannot be the --embedding-model: Anthropic has no such models.")
    elif endpoint := ENDPOINTS.get(provider):
        route.url, route.compatible = endpoint.url(), endpoint.moved
        backend = DirectBackend(route.url, endpoint.key(name), model)
    else:
        await asyncio.to_thread(load_litellm)
        check_keys(name)
        backend = LiteLLMEmbeddings(name)
    route.backends["embeddings"] = EmbeddingBackend(backend)
    return route


class Routes:
    """The routes that a gateway has opened, and the first error that should stop its run."""

    def __init__(self) -> None:
        self.halted: VeroError | None = None
        self.opened: dict[str, Route] = {}
        self._embedding: dict[str, Route] = {}
        self._audio: dict[tuple[str, Api], Route] = {}
        self._opening = asyncio.Lock()

    async def get(self, name: str, embeddings: bool = False) -> Route:
        opened, open_ = (self._embedding, open_embedding_route) if embeddings else (self.opened, open_route)
        if name not in opened:
            async with self._opening:
                full = canonical(name)
                opened[name] = opened[full] = opened.get(full) or await open_(full)
        return opened[name]

    async def for_audio(self, name: str, api: Api) -> Route:
        """To a model that serves `transcriptions` or `speech`."""
        if (key := (canonical(name), api)) not in self._audio:
            async with self._opening:
                if key not in self._audio:
                    backend, throttle, url = await open_audio_backend(*key)
                    self._audio[key] = Route(key[0], {api: backend}, url, throttle=throttle)
        return self._audio[key]

    def __iter__(self) -> Iterator[Route]:
        kinds = (self.opened.values(), self._embedding.values(), self._audio.values())
        return iter({id(route): route for routes in kinds for route in routes}.values())

    def halt(self, error: VeroError) -> VeroError:
        self.halted = self.halted or error
        return error

    def give_up(self, route: Route, failure: Failure) -> ProviderError:
        """The error of a call that is out of retries. It halts the run if other calls can fare no better."""
        error, throttle = route.explain(failure), route.throttle
        if failure.kind in ("provider", "reply_lost"):
            throttle.failing, hopeless = True, False
        elif failure.kind in ("rate_limited", "provider_unreachable"):
            hopeless = throttle.silent_since(time.monotonic() - UNREACHABLE_SECONDS)
        else:
            hopeless = failure.kind != "bad_request"
        if hopeless:
            route.broken = error
            self.halt(error)
        return error

    async def close(self) -> None:
        for route in self:
            await route.close()
