"""Which model answers a request, given the name that the request asks for."""

import re

from vero.gateway.backends.endpoints import ENDPOINTS
from vero.gateway.billing import BillingContext
from vero.gateway.call import ModelRequest
from vero.gateway.failures import Failure
from vero.gateway.models import SYNTHETIC, canonical
from vero.gateway.prices import model_info, pricing_of
from vero.gateway.routing import Route, Routes
from vero.gateway.unserved import NotServed
from vero.records.call import Role
from vero.records.settings import ModelChoice
from vero.records.stop_reason import StopReason
from vero.system.errors import VeroError

MOST_NAMED_BY_AGENT = 4

_PLAIN_NAME = re.compile(r"\w[\w.:@-]*(/\w[\w.:@-]*){0,2}", re.ASCII)
_KNOWN_PUBLISHER = re.compile(r"(sentence-transformers|Xenova)/[\w.-]+")
"""A local model runs outside the sandbox, so an agent may not have vero fetch and load just any file."""
_MODEL_FLAGS = {"agent": "--model", "optimizer": "--optimizer-model"}
_NAME_ONE = "Choose one with --embedding-model, such as local/sentence-transformers/all-MiniLM-L6-v2."


class ModelChooser:
    """For one session."""

    def __init__(self, billing: BillingContext, routes: Routes) -> None:
        self._billing, self._grant, self._routes = billing, billing.grant, routes
        self._agents_own: set[str] = set()
        """Embedding models that the agent named and the user did not, so that nothing checked them beforehand."""
        self._unchecked: set[str] = set()
        """Allowed models that it asked for embeddings, which the user may have meant only for chat."""

    @property
    def names(self) -> list[str]:
        grant = self._grant
        models = (grant.model, *grant.allowed, grant.embedding, grant.transcription)
        return list(dict.fromkeys(model.name for model in models if model))

    async def choose(self, role: Role, request: ModelRequest) -> tuple[ModelChoice, Route, str | None]:
        """The model, the way to it, and a notice if it is not plainly the one that was asked for."""
        if request.dialect.API in ("transcriptions", "speech"):
            return await self._for_audio(request)
        grant, asked, embeds = self._grant, request.model, request.dialect.API == "embeddings"
        default = grant.embedding if embeds else self._chat_model(role)
        allowed = [model for model in grant.allowed if _may_answer(model, embeds)]
        if found := _named([*([default] if default else []), *allowed], asked):
            model = found[0]
            notice = f"`{asked}` could mean {' or '.join(m.name for m in found)}, and {model.name} answered."
            notice = notice if len(found) > 1 else ""
        elif default:
            model, notice = default, f"Replaced the model `{asked}` with {default.name}." if asked else ""
            if notice and role == "agent" and not embeds:
                notice += " To let the agent use another model, add --allow-model."
        else:
            return *await self._named_by_agent(asked), None
        route = await self._routes.get(model.name, embeds)
        if embeds and model != default:
            self._unchecked.add(route.name)
        if model.name != route.name:
            model = model.model_copy(update={"name": route.name})
        return model, route, notice or None

    async def _for_audio(self, request: ModelRequest) -> tuple[ModelChoice, Route, str | None]:
        """Only vero asks for speech, from the model that the suite names."""
        api, asked, model = request.dialect.API, request.model, self._grant.transcription
        if api == "speech" and asked:
            model = ModelChoice(name=canonical(asked), price=self._grant.prices.get(canonical(asked)))
        if not model:
            raise NotServed(
                "POST /v1/audio/transcriptions: no model was chosen for it. "
                "Choose one with --transcription-model, such as local/Xenova/whisper-tiny."
            )
        replaced = api != "speech" and asked and not _named([model], asked)
        with self._billing.extension.waiting():
            route = await self._routes.for_audio(model.name, api)
        return model, route, f"Replaced the model `{asked}` with {model.name}." if replaced else None

    def check_exists(self, route: Route, failure: Failure) -> None:
        """That a provider lacks a model which only the agent named is no reason to stop the run."""
        lacking = failure.kind == "unknown_model" or failure.message.startswith("HTTP 403")
        if lacking and "embeddings" in route.backends and route.name in self._agents_own | self._unchecked:
            raise _no_embeddings(f"its provider does not offer {route.name}") from None

    def _chat_model(self, role: Role) -> ModelChoice:
        if model := self._grant.model if role == self._grant.role else self._grant.judge:
            return model
        flag = _MODEL_FLAGS.get(role, "--judge-model")
        message = f"The {role} called a model, but none was chosen. Name one with {flag}."
        raise VeroError(message, StopReason.NO_MODEL)

    async def _named_by_agent(self, asked: str | None) -> tuple[ModelChoice, Route]:
        grant = self._grant
        if not (grant.model and asked):
            raise _no_embeddings("no model was chosen for it")
        name = _at_provider(grant.model.name.partition("/")[0], asked)
        if len(self._agents_own | {name}) > MOST_NAMED_BY_AGENT:
            raise Failure(
                "bad_request", f"One trial may name {MOST_NAMED_BY_AGENT} embedding models at most."
            )
        self._agents_own.add(name)
        model = ModelChoice(name=name, price=grant.prices.get(name))
        capped = grant.max_cost is not None or "dollars" in self._billing.meter.capped_resources(
            grant.payer, None
        )
        if capped and not pricing_of(model):
            advice = f"Give it with --model-price {name}=IN,0 in dollars per million tokens."
            raise _no_embeddings(f"a cap in dollars needs the price of {name}", advice)
        try:
            with self._billing.extension.waiting():
                return model, await self._routes.get(name, embeddings=True)
        except VeroError as error:
            if error.code == "provider_unreachable":
                raise
            raise _no_embeddings(str(error), "") from None


def _no_embeddings(cause: str, advice: str = _NAME_ONE) -> NotServed:
    return NotServed(f"POST /v1/embeddings: {cause.rstrip('.')}. {advice}".strip())


def _may_answer(model: ModelChoice, embeds: bool) -> bool:
    """Sent the other kind of request, a provider says that it lacks the model, which would stop the run."""
    if mode := model_info(model.name).get("mode"):
        return bool((mode == "embedding") == embeds)
    return not (embeds and model.name.startswith(("anthropic/", "local/")))


def _named(models: list[ModelChoice], asked: str | None) -> list[ModelChoice]:
    """Those that a name means. A full name counts before a bare one, and that before its last part."""
    if len(models) == 1:
        return models if asked in _spellings(models[0].name) else []
    ranks = {m.name: _spellings(m.name).index(asked) for m in models if asked in _spellings(m.name)}
    best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
    return [next(model for model in models if model.name == name) for name in best]


def _spellings(name: str) -> tuple[str, ...]:
    provider, _, bare = name.partition("/")
    return name, f"{provider}:{bare}", bare, bare.rpartition("/")[2]


def _at_provider(provider: str, asked: str) -> str:
    if provider == "mock":
        return SYNTHETIC
    bare = re.sub(f"^{re.escape(provider)}[/:]", "", asked)
    if provider == "local":
        bare = f"sentence-transformers/{bare}" if bare.startswith("all-") else bare
        if not _KNOWN_PUBLISHER.fullmatch(bare):
            raise _no_embeddings(f"`{asked}` is not a local model that vero fetches at an agent's request")
    # LiteLLM may put a model's name into the address, so it gets only names from its own table.
    elif provider == "anthropic" or not (
        _PLAIN_NAME.fullmatch(bare)
        if provider in ENDPOINTS
        else model_info(f"{provider}/{bare}").get("mode") == "embedding"
    ):
        raise _no_embeddings(f"{provider} has no embedding model `{asked}`")
    return f"{provider}/{bare}"
