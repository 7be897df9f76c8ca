"""Each message of a trial is stored once, and every call still reads as it was sent."""

import json
import random

import pytest

import vero as api
from tests.support import make_agent, make_suite
from vero.analysis.trace import traced
from vero.archive.export import export
from vero.archive.merge import merge
from vero.campaign.disclosure import ResultsView
from vero.gateway.exchange_writer import LARGEST_PART, ExchangeWriter
from vero.gateway.transcript import Transcript, turns
from vero.records.call import Exchange
from vero.records.progress import SILENT
from vero.store.references import referenced_artifacts
from vero.store.store import Store
from vero.store.tables import Call
from vero.system.errors import StoreError
from vero.system.home import Home

TALKS = """
import json, os, sys, urllib.request
messages = [{"role": "system", "content": "Be brief. " * 50}]
for turn in range(4):
    messages.append({"role": "user", "content": str(turn)})
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "any", "messages": messages}).encode(),
        {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    messages.append(json.load(urllib.request.urlopen(request))["choices"][0]["message"])
"""


def message(chance, role="user", size=300):
    return {"role": role, "content": chance.randbytes(size // 2).hex()}


def grows(messages, chance):
    return [*messages, message(chance, "assistant"), message(chance)]


def moves_its_cache_marker(messages, chance):
    *earlier, last = [{"role": m["role"], "content": m["content"]} for m in grows(messages, chance)]
    return [*earlier, {**last, "cache_control": {"type": "ephemeral"}}]


def hides_old_results(messages, chance):
    messages = grows(messages, chance)
    return [
        {"role": "user", "content": "(hidden)"} if n == len(messages) - 9 else m
        for n, m in enumerate(messages)
    ]


def drops_old_turns(messages, chance):
    return [messages[0], *grows(messages[1:], chance)[-40:]]


def write(writer, request):
    return writer.write("chat", request, None, None, [])[0]


@pytest.mark.parametrize("step", [grows, moves_its_cache_marker, hides_old_results, drops_old_turns])
def test_space_grows_with_what_is_new_in_conversations_that_take_turns(store, step):
    chance, writer, sizes = random.Random(1), ExchangeWriter(store.artifacts), []
    conversations = [[message(chance, "system", 3000)] for _ in range(3)]
    for _ in range(60):
        for n, messages in enumerate(conversations):
            conversations[n] = step(messages, chance)
            request = {"messages": conversations[n], "tools": [{"name": "t" * 2000}]}
            sizes.append(len(store.artifacts.read(name := write(writer, request))))
            assert store.artifacts.get(name, Exchange).request == request
    assert max(sizes[3:]) < 1500


@pytest.mark.parametrize("seed", range(5))
def test_any_series_of_requests_reads_back_exactly_in_any_order(store, home, seed):
    chance, writer = random.Random(seed), ExchangeWriter(store.artifacts)
    pool = [
        *(message(chance) for _ in range(12)),
        1,
        1.0,
        True,
        None,
        "",
        [],
        {"a": 1, "b": 2},
        {"b": 2, "a": 1},
    ]
    written, messages = {}, []
    for _ in range(80):
        start = chance.randint(0, len(messages))
        messages[start : start + chance.randint(0, 3)] = chance.choices(pool, k=chance.randint(0, 5))
        fields = [("messages", list(messages)), ("system", chance.choice(pool)), ("base", pool[:2])]
        request = dict(chance.sample(fields, chance.randint(1, 3)))
        written[write(writer, request)] = json.dumps(request)
    with Store(home) as other:
        for name in chance.sample(sorted(written), len(written)):
            assert json.dumps(other.artifacts.get(name, Exchange).request) == written[name]


def test_secret_is_removed_from_a_later_message_and_a_huge_one_is_cut_once(store):
    writer, key = ExchangeWriter(store.artifacts), "sk-" + "a" * 30
    first = [{"role": "user", "content": f"{key} " + "long " * LARGEST_PART}]
    write(writer, {"messages": first})
    name = write(writer, {"messages": [*first, {"role": "user", "content": f"Use {key}"}]})
    cut, later = store.artifacts.get(name, Exchange).request["messages"]
    assert cut["content"].startswith("[redacted] long") and "characters cut" in cut["content"]
    assert later["content"] == "Use [redacted]" and len(store.artifacts.read(name)) < 500


def test_request_of_too_many_messages_to_keep_is_no_base(store):
    writer = ExchangeWriter(store.artifacts)
    messages = [{"role": "user", "content": str(n)} for n in range(40_000)]
    for end in (-1, None):
        stored = store.artifacts.get(write(writer, {"messages": messages[:end]}), Exchange).request[
            "messages"
        ]
        assert len(stored) == 2000 and stored[-1] == messages[:end][-1]


def test_call_needs_the_artifacts_of_those_that_it_continues(store):
    chance, writer, messages, names = random.Random(2), ExchangeWriter(store.artifacts), [], []
    for _ in range(4):
        names.append(write(writer, {"messages": (messages := grows(messages, chance))}))
    store.calls.add(Call(run="r", role="agent", model="m", artifact=names[2]))
    store.calls.add(Call(run="r", role="agent", model="m", artifact="0" * 64))
    store.calls.add(Call(run="r", role="agent", model="m"))
    assert referenced_artifacts(store) == {*names[:3], "0" * 64}


@pytest.mark.parametrize("runs", [[[0, 0, 2], [0, 0, 2]], [[0, 0, 3]]])
def test_artifact_cannot_repeat_more_than_its_base_has(store, runs):
    base = store.artifacts.put({"api": "chat", "request": {"messages": [1, 2]}})
    forged = {"base": base, "repeats": {"messages": runs}, "api": "chat", "request": {"messages": []}}
    with pytest.raises(StoreError, match="damaged"):
        store.artifacts.get(store.artifacts.put(forged), Exchange)


def test_long_trial_has_the_same_trace_after_export_and_import(store, home, provider, tmp_path):
    agent, suite = make_agent(tmp_path / "agent", TALKS), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)
    api.run(agent, suite, api.RunSettings(model="openai/test"), home=home.root)
    calls = traced(store, store.calls.find())
    assert [(call.repeated_turns, len(call.turns)) for call in calls] == [(0, 3), (3, 2), (5, 2), (7, 2)]
    assert sum(b"Be brief" in store.artifacts.read(call.artifact) for call in store.calls.find()) == 1
    # As where later calls were reused from a trial that is not exported.
    store.calls.delete(id=store.calls.one().id)
    export(ResultsView(store), [], tmp_path / "all.zip", SILENT)
    with Store(Home(tmp_path / "other")) as other:
        merge(other, tmp_path / "all.zip", SILENT)
        assert traced(other, other.calls.find()) == traced(store, store.calls.find())


ITEMS = {
    "chat": [{"role": role, "content": role} for role in ("user", "assistant", "system")],
    "messages": [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}]},
    ],
    "responses": [
        *({"type": "message", "role": role, "content": role} for role in ("user", "assistant")),
        {"type": "reasoning", "summary": [], "encrypted_content": "x"},
        {"type": "additional_tools", "role": "developer", "tools": []},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "done"},
        {
            "type": "function_call_output",
            "call_id": "1",
            "output": [{"type": "input_image", "image_url": "data:"}],
        },
    ],
}


@pytest.mark.parametrize("wire", ITEMS)
def test_turns_read_call_by_call_are_those_of_each_whole_request(wire):
    chance, transcript, items = random.Random(3), Transcript(), []
    field, system = ("input", "instructions") if wire == "responses" else ("messages", "system")
    for _ in range(80):
        items = items[: len(items) - chance.randint(0, 1)] + [
            dict(i) for i in chance.choices(ITEMS[wire], k=2)
        ]
        exchange = Exchange.model_construct(api=wire, request={field: items, system: "Be brief."})
        assert transcript.turns(exchange) == turns(exchange)
