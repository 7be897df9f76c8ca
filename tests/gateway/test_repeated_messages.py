"""A message that comes again is not checked again, and the request is treated exactly as if it had been."""

import json
import random

import pytest
from pydantic_core import to_json

from vero.gateway.failures import Failure
from vero.gateway.prompts import PromptCounts
from vero.gateway.recordings import Recordings
from vero.gateway.request_reader import RequestReader
from vero.gateway.translation import as_chat
from vero.gateway.wire.dialect import check_nesting, dropped_fields
from vero.gateway.wire.items import SeenItems, request_json
from vero.gateway.wire.registry import SERVED
from vero.records.call import Grant
from vero.records.frozen import digest
from vero.records.settings import ModelChoice
from vero.store.store import Store

MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
DEEP = json.loads('{"a":' * 70 + "1" + "}" * 70)
TEXT = {"type": "text", "text": 'it\'s "é" \U0001f600 \\ \n'}
ITEMS = [
    *(
        {"role": "user", "content": content}
        for content in ("hi", "", [TEXT], [TEXT | MARK], [TEXT | {"x": 1}])
    ),
    {"role": "assistant", "content": "ok", "refusal": None, "annotations": []},
    {"content": "ok", "role": "assistant", "unknown": "field"},
    {"role": "system", "content": ""},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a"}}]},
    *(
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": value}]}
        for value in ({"n": 1}, {"n": 1.0}, {"n": True}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, DEEP)
    ),
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}", "id": "x"},
    {"type": "additional_tools", "role": "developer", "tools": [{"type": "web_search"}]},
    {},
    "text",
]
TOOLS = [
    {"type": "function", "name": "f", "function": {"name": "f"}},
    {"type": "function", "function": {"name": "g", "parameters": {"type": "object"}}},
    {"name": "h", "input_schema": {}, "defer_loading": True},
    {"type": "web_search"},
]


def outcome(dialect, request):
    try:
        check_nesting(request)
        accepted = dialect.accept(request)
    except Failure as failure:
        return failure.message
    assert request_json(accepted) == to_json(accepted)
    size = PromptCounts().measure(accepted)
    assert size.likely == len(to_json(accepted)) // 4
    translated = (
        as_chat(accepted, dialect, "openai/test")
        if dialect.API == "messages" and accepted["messages"]
        else None
    )
    return repr((accepted, translated)), set(dropped_fields(request, accepted)), size


def test_any_series_of_requests_in_any_format_is_treated_as_each_would_be_alone():
    chance, seen, accepted = random.Random(0), SeenItems(), 0
    for _ in range(3000):
        api = chance.choice(["chat", "messages", "responses"])
        field = "input" if api == "responses" else "messages"
        items = chance.choices(chance.choice([ITEMS, ITEMS[:8]]), k=chance.randint(0, 4))
        text = json.dumps({field: items, "tools": chance.sample(TOOLS, chance.randint(0, 1))})
        expected = outcome(SERVED[api], json.loads(text))
        assert outcome(SERVED[api], seen.share(json.loads(text), 10**5)) == expected
        accepted += not isinstance(expected, str)
    assert 500 < accepted < 2500


@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_growing_requests_are_read_as_each_would_be_alone_whatever_is_added(style):
    def read(reader, body):
        try:
            return repr(reader.read(body))
        except Failure as failure:
            return failure.message

    chance, reader, quick = random.Random(0), RequestReader(), 0
    strays = [
        b" ",
        b",",
        b".5",
        b",1",
        b'],"tools":[1',
        b'],"messages":[',
        b',"\\ud800"',
        b',"\xff"',
        b",NaN",
        b'"',
    ]
    for _ in range(100):
        request = {"model": "any", "messages": [], "stop": ["a"], "tools": [1]}
        for _ in range(8):
            request[chance.choices(["messages", "stop", "tools"], [8, 1, 1])[0]].append(chance.choice(ITEMS))
            bodies = [body := json.dumps(request, **style).encode()]
            if chance.random() < 0.3:
                at = chance.choice([chance.randrange(len(body)), body.rindex(b"]", 0, body.index(b'"stop"'))])
                bodies.append(body[:at] + chance.choice(strays) + body[at:])
            for body in bodies:
                assert read(reader, body) == read(RequestReader(), body)
                quick += reader._end is not None
    assert quick > 300


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_growing_conversation_is_treated_as_each_request_would_be_alone(api):
    chance, reader, counts = random.Random(1), RequestReader(), (PromptCounts(), PromptCounts())
    field, dialect, bounded = "input" if api == "responses" else "messages", SERVED[api], 0
    for _ in range(40):
        request = {field: [], "tools": chance.sample(TOOLS, 1), "temperature": 0}
        for _ in range(6):
            request[field] += chance.choices(chance.choice([ITEMS, *[ITEMS[:2]] * 4, ITEMS[:8]]), k=2)
            request["temperature"] += chance.random() < 0.1
            body = json.dumps(request).encode()
            both = reader.read(body), json.loads(body)
            expected = outcome(dialect, both[1])
            assert outcome(dialect, both[0]) == expected
            if not isinstance(expected, str):
                sizes = [each.measure(dialect.accept(r)) for each, r in zip(counts, both, strict=True)]
                assert sizes[0] == sizes[1]
                bounded += sizes[0].most < sizes[0].most_by_size
                for each in counts:
                    each.record(sizes[0], 5)
    assert bounded > 20


def test_quick_look_for_secrets_misses_nothing(home, monkeypatch):
    odd = 'é"\\\n\x01\x1f\x7f/\u2028 word'
    monkeypatch.setenv("ODD_TOKEN", odd)
    keys = ["sk-" + "é" * 20, "vero-key-" + "a" * 16, "hf_" + "a" * 30, "ghp_" + "a" * 30, "AKIA" + "A" * 16]
    with Store(home) as store:
        for text in (odd, "\x00", "\ud800", "AIza" + "a" * 35, *keys):
            for value in ({"a": [f"\n{text}\n"]}, {text: 1}):
                assert store.artifacts.clean_json(value) == store.artifacts.clean(value) != value


def test_reuse_key_is_the_one_that_earlier_releases_stored(store):
    model, request = ModelChoice(name="openai/test"), {"messages": ITEMS[:9], "tools": [], "stop": ["'"]}
    recordings = Recordings(store, Grant(model=model, reuse_scope="é", task_id="t"))
    same = digest(("é", None, "t", None, None), "agent", model.model_dump(), "url", "chat", repr(request))
    shared = SeenItems().share(request | {"stream": True}, 1000)
    keys = [recordings.key("agent", model, "url", "chat", shared) for _ in range(2)]
    assert keys == [digest(same, 1), digest(same, 2)]


@pytest.mark.parametrize("first", [{}, {"tools": TOOLS}, {"input": ITEMS[:1]}])
def test_reuse_key_of_a_growing_conversation_is_that_of_each_whole_request(store, first):
    model, reader = ModelChoice(name="openai/test"), RequestReader()
    recordings = Recordings(store, Grant(model=model, reuse_scope="s"))
    for turns, role in enumerate(["agent", "agent", "agent", "judge"] * 3):
        request = {"seed": turns // 6, **first, "messages": ITEMS[:turns], "tools": TOOLS}
        same = digest(("s", None, None, None, None), role, model.model_dump(), "url", "chat", repr(request))
        shared = reader.read(json.dumps(request).encode())
        assert recordings.key(role, model, "url", "chat", shared) == digest(same, 1)


def test_items_that_never_come_again_are_forgotten():
    seen = SeenItems()
    first = seen.share({"messages": [{"content": "first"}]}, 100)["messages"][0]
    assert seen.share({"messages": [{"content": "first"}]}, 100)["messages"][0] is first
    for n in range(10):
        seen.share({"messages": [{"content": str(n)}]}, 100)
    assert seen.share({"messages": [{"content": "first"}]}, 100)["messages"][0] is not first


@pytest.mark.parametrize("change", [{"unknown": 1}, {"content": [ITEMS[9]["content"][0]]}])
async def test_changed_message_in_the_middle_is_checked_again(provider, connect, change):
    caller, messages = await connect(), [{"role": "user", "content": str(n)} for n in range(3)]
    await caller.post({"messages": messages})
    status, reply = await caller.post({"messages": [messages[0], messages[1] | change, messages[2]]})
    assert [request["messages"] for request in provider.requests] == [messages] * (1 + (status == 200))
    assert status == 200 if "unknown" in change else "messages.1.content" in reply["error"]["message"]
