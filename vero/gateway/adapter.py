"""Fits one call to its model: chooses the API, applies `--effort`, and leaves out what the model refuses."""

import re

from vero.gateway import model_rules as rules
from vero.gateway.failures import Failure
from vero.gateway.reasoning_memory import ReasoningMemory
from vero.gateway.routing import Route
from vero.gateway.translation import as_chat, as_responses
from vero.gateway.wire import chat, embeddings, responses
from vero.gateway.wire.chat_as_responses import from_responses, reasoning_items
from vero.gateway.wire.dialect import Dialect, Json, without
from vero.gateway.wire.items import OncePerItem
from vero.records.settings import Effort

MOST_WORKAROUNDS = 500
"""For each model. An agent that sends a new seed each time would add them without end."""

_READS_TOKENS = re.compile(r"(openai|azure)/text-embedding-(3-small|3-large|ada-002)")
_COMPLETION_LIMIT = "max_completion_tokens"
# A workaround is one of these, or a refused value of an optional field, which is then left out.
_USE_RESPONSES, _NO_RESPONSES = "use responses", "no responses"
_NO_REASONING_WITH_TOOLS, _NO_EXTRA_HIGH = "no reasoning with tools", "no extra-high"
_reasoning_items = OncePerItem(reasoning_items)


class Adapter:
    """`prepare` gives the request to send. After a refusal, `work_around` says whether to prepare another.

    A workaround reaches other calls only once it has led to an answer, and only calls that would have met the
    same refusal. So what a trial sends does not depend on which trials ran before it.
    """

    def __init__(self, dialect: Dialect, request: Json, route: Route, effort: Effort | None) -> None:
        self.wire = dialect
        """The format that the provider is sent."""
        self.effort_applied: bool | None = None
        self.notices: list[str] = []
        """One for each change in the request that was prepared last."""
        self._dialect, self._request, self._route = dialect, request, route
        self._effort, self._effort_refused = effort, False
        items = [request, *(request.get("input", ()) if dialect is responses else ())]
        self._tools = any(item.get("tools") or item.get("functions") for item in items)
        thinking = request.get("thinking", {}).get("type")
        # Some fields are refused only together, so the kind has the names of all that are set.
        fields = frozenset(without(request, "stream"))
        level = effort or rules.effort_of(request)
        self._request_kind = (dialect.API, fields, self._tools, level, thinking, rules.forces_tool(request))
        self._workarounds = set(route.workarounds.get(self._request_kind, ()))
        self._chat: Json = {}
        self._sent: Json = {}
        self._limit_field = route.chat_output_field

    def prepare(self, memory: ReasoningMemory) -> Json:
        self.notices = []
        if self._dialect is embeddings:
            return self._for_embedding()
        if self._dialect.API in ("transcriptions", "speech"):
            return self._request
        request = self._with_effort(self._translate(memory))
        request, changes = rules.follow_rules(request, self.wire.API, self._route.name)
        self.notices += changes
        if self.wire is chat and _NO_REASONING_WITH_TOOLS in self._workarounds:
            request = {**request, "reasoning_effort": "none"}
            self._effort_missed()
            self.notices.append(
                f"Turned reasoning off: {self._route.name} takes tools with reasoning only at /responses, "
                "which this server lacks."
            )
        for field in rules.OPTIONAL_FIELDS if self._workarounds else ():
            if self._refused_value(request, field) in self._workarounds:
                request = rules.without_field(request, field)
                self.left_out(field)
        self._sent, self._limit_field = request, self._route.chat_output_field
        return request

    def _for_embedding(self) -> Json:
        request, model = self._request, self._route.name
        if not embeddings.has_token_arrays(request) or _READS_TOKENS.fullmatch(model):
            return request
        self.notices = [f"Turned OpenAI's token arrays back into text, since {model} has other tokens."]
        return {**request, "input": [embeddings.text_of(item) for item in request["input"]]}

    def left_out(self, *fields: str) -> None:
        for field in fields:
            if self._effort and field in rules.EFFORT_FIELDS:
                self._effort_missed()
            else:
                self.notices.append(rules.refusal_notice(field, self._route.name))

    def work_around(self, failure: Failure) -> bool:
        if self._limit_field != _COMPLETION_LIMIT and rules.wants_completion_limit(failure):
            self._route.chat_output_field = _COMPLETION_LIMIT
            return True
        if (workaround := self._workaround_for(failure)) and workaround not in self._workarounds:
            self._workarounds.add(workaround)
            return True
        if self._effort and not self._effort_refused and rules.is_about_effort(failure):
            self._effort_refused = True
            return True
        return False

    def reply_for_caller(self, body: Json) -> Json:
        """Translates the provider's answer to the caller's format, and shares the workarounds that led to it."""
        shared = self._route.workarounds
        if self._workarounds and sum(map(len, shared.values())) < MOST_WORKAROUNDS:
            shared.setdefault(self._request_kind, set()).update(self._workarounds)
        if self.wire is self._dialect:
            return body
        completion = from_responses(body, self._chat) if self.wire is responses else body
        return self._dialect.from_chat(completion, self._request)

    def _workaround_for(self, failure: Failure) -> str | None:
        has_responses = "responses" in self._route.backends
        if self.wire is chat and has_responses and rules.asks_for_responses(failure):
            tried = _NO_RESPONSES in self._workarounds
            return _NO_REASONING_WITH_TOOLS if tried and self._tools else _USE_RESPONSES
        if self.wire is responses and self._route.compatible and rules.lacks_route(failure):
            return _NO_RESPONSES
        field = rules.refused_field(failure, self._sent)
        about_effort = field in rules.EFFORT_FIELDS if field else rules.is_about_effort(failure)
        if self._effort and about_effort and rules.effort_of(self._sent) in ("xhigh", "max"):
            return _NO_EXTRA_HIGH
        return self._refused_value(self._sent, field) if field else None

    def _refused_value(self, request: Json, field: str) -> str:
        return f"{self.wire.API} {field}={rules.value_at(request, field)!r}"

    def _translate(self, memory: ReasoningMemory) -> Json:
        """Sets `wire`, and gives the request in that format."""
        dialect, route = self._dialect, self._route
        responses_served = "responses" in route.backends and _NO_RESPONSES not in self._workarounds
        asked = self._effort or rules.effort_of(self._request)
        needed = _USE_RESPONSES in self._workarounds or rules.needs_responses(route.name, self._tools, asked)
        if dialect is responses:
            # Many servers that copy OpenAI's API have only a part of Responses, so chat is the safer choice.
            native = responses_served and (
                needed or not route.compatible or rules.is_reasoning_model(route.name)
            )
        else:
            native = dialect is not chat and dialect.API in route.backends
        if native:
            self.wire = dialect
            if dialect is responses and rules.is_reasoning_model(route.name):
                # The provider stores nothing, so this is the only way for a later turn to have the reasoning.
                include = dict.fromkeys([*self._request.get("include", ()), "reasoning.encrypted_content"])
                return {**self._request, "include": list(include)}
            return self._request
        request = self._request
        if dialect is not chat:
            request, self.notices = as_chat(request, dialect, route.name)
        self._chat = memory.restore(route.name, request)
        if self._chat is not request and self._chat != request:
            self.notices.append("Sent the model's reasoning back with its earlier tool calls, as it expects.")
        if responses_served and (needed or any(_reasoning_items.each(self._chat["messages"]))):
            self.wire = responses
            request, changes = as_responses(self._chat, route.name)
            self.notices += changes
            return request
        self.wire = chat
        return self._chat

    def _with_effort(self, request: Json) -> Json:
        if not (effort := self._effort):
            return request
        model = self._route.name
        self.effort_applied = True
        if self._effort_refused:
            self._effort_missed()
            return rules.without_effort(request)
        lowered = _NO_EXTRA_HIGH in self._workarounds
        changed, exact = rules.with_effort(request, self.wire.API, model, "high" if lowered else effort)
        if lowered or not exact:
            self._effort_missed(rules.effort_of(changed) if changed is not request else None)
        if rules.replaces_effort(request, changed):
            self.notices.append(f"--effort {effort} replaced the effort that the request asked for.")
        sampling = without(rules.without_effort(request), *changed)
        self.notices += [f"Left out `{name}`, which {model} refuses while it thinks." for name in sampling]
        return changed

    def _effort_missed(self, instead: str | None = None) -> None:
        if self._effort:
            self.effort_applied = False
            cause = f"ran at {instead}, the nearest that it has" if instead else "does not take it"
            self.notices.append(f"--effort {self._effort} was not applied: {self._route.name} {cause}.")
