import asyncio
import gzip
import threading

import pytest

from tools.provider import KEY, Fail, Say
from vero.gateway import api_server
from vero.gateway import exchange_writer as kept
from vero.records.settings import ModelChoice
from vero.system.errors import ProviderError, VeroError

HELLO = [{"role": "user", "content": "21"}]
ADD = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


async def test_sdk_call_is_answered_by_the_pinned_model_and_recorded(provider, connect, store, exchanges):
    caller = await connect(price=(1, 2), task_id="t", attempt=1, split="train")
    reply = await caller.openai().chat.completions.create(model="gpt-dearest", messages=HELLO)
    assert reply.choices[0].message.content == "42"
    assert provider.requests == [{"model": "test", "messages": HELLO}]
    (call,) = store.calls.find()
    assert (call.run, call.role, call.task_id, call.status) == (caller.link.run, "agent", "t", 200)
    assert (call.input_tokens, call.output_tokens) == (provider.input_tokens, provider.output_tokens)
    assert call.cost_usd == pytest.approx(provider.spend) and not call.estimated
    assert exchanges()[0].response["choices"][0]["message"]["content"] == "42"
    assert [model.id async for model in caller.openai().models.list()] == ["openai/test"]


async def test_streamed_tool_calls_arrive_in_pieces_and_are_recorded_whole(
    provider, connect, store, exchanges
):
    provider.script = [Say("Let me add those up.", [("add", {"a": 1, "b": 22222}), ("add", {"a": 3})])]
    client = (await connect()).openai()
    stream = await client.chat.completions.create(model="x", messages=HELLO, tools=[ADD], stream=True)
    deltas = [chunk.choices[0].delta async for chunk in stream]
    assert len(deltas) > 5 and "".join(delta.content or "" for delta in deltas) == "Let me add those up."
    message = exchanges()[0].response["choices"][0]["message"]
    assert [call["function"]["arguments"] for call in message["tool_calls"]] == [
        '{"a": 1, "b": 22222}',
        '{"a": 3}',
    ]
    (call,) = store.calls.find()
    assert (call.output_tokens, call.estimated, call.cost_usd) == (provider.output_tokens, False, None)


async def test_synthetic_model_is_deterministic_free_and_streams(connect, store):
    client = (await connect("mock/synthetic")).openai()
    whole = await client.chat.completions.create(model="x", messages=HELLO)
    async with client.chat.completions.stream(model="x", messages=HELLO) as stream:
        streamed = await stream.get_final_completion()
    assert streamed.choices[0].message.content == whole.choices[0].message.content
    assert store.calls.spend().cost_usd == 0


async def test_call_is_stored_before_it_is_sent(provider, connect, store):
    seen = []
    provider.reply = lambda _: seen.extend(store.calls.find()) or "ok"
    await (await connect(price=(1, 2))).say()
    assert [(call.status, call.estimated, call.cost_usd > 0) for call in seen] == [(None, True, True)]


async def test_only_known_fields_and_own_tools_reach_the_provider(provider, connect):
    smuggled = {"api_base": provider.url, "api_key": "x", "mock_response": "42", "service_tier": "priority"}
    search = {"web_search_options": {}, "tools": [{"type": "web_search"}, ADD], "store": True}
    await (await connect()).say(temperature=0, tool_choice={"type": "web_search"}, **smuggled, **search)
    assert provider.requests == [{"model": "test", "messages": HELLO, "temperature": 0, "tools": [ADD]}]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


def asking(content):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"{", "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "JSON object"),
        ({"messages": []}, "messages"),
        ({"messages": HELLO, "max_tokens": -1}, "max_tokens"),
        ({"messages": HELLO, "tools": 3}, "tools"),
        ({"messages": HELLO, "extra": nested(70)}, "nested"),
        (asking([{"type": "image_url", "image_url": {"url": "http://example.invalid/a.png"}}]), "data: URL"),
        (asking([{"type": "file", "file": {"file_id": "file-of-the-owner"}}]), "file_data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_malformed_request_is_refused_unsent_and_is_the_agents_fault(provider, connect, body, says):
    caller = await connect()
    status, reply = await caller.post(body)
    assert status == 400 and says in reply["error"]["message"]
    assert provider.received == 0
    await caller.link.end_turn()


async def test_request_that_the_provider_calls_bad_is_the_agents_fault(provider, connect, gateway):
    provider.script = [Fail(400, "Too long. rate limit, quota, forbidden", "context_length_exceeded")]
    caller = await connect()
    status, reply = await caller.say()
    assert (status, reply["error"]["code"], provider.received) == (400, "context_length_exceeded", 1)
    await caller.link.end_turn()
    assert gateway.halted is None


async def test_oversized_body_is_refused(provider, connect, monkeypatch):
    monkeypatch.setattr(api_server, "LARGEST_BODY", 1000)
    assert (await (await connect()).say("x" * 2000))[0] == 413


async def test_calls_in_flight_are_limited(provider, connect, monkeypatch):
    monkeypatch.setattr(api_server, "MOST_CALLS", 2)
    release = threading.Event()
    provider.reply = lambda _: asyncio.to_thread(lambda: release.wait(60) and "ok")
    caller = await connect()
    calls = [asyncio.create_task(caller.say()) for _ in range(3)]
    first = await next(asyncio.as_completed(calls))
    release.set()
    assert first[0] == 429 and sorted(status for status, _ in await asyncio.gather(*calls)) == [200, 200, 429]


async def test_key_works_only_for_its_own_live_grant(provider, connect):
    agent, optimizer = await connect(judge=ModelChoice(name="openai/judge")), await connect(role="optimizer")
    assert (await agent.post({"messages": HELLO}, key=optimizer.link.key))[0] == 401
    assert (await agent.post({"messages": HELLO}, key=KEY))[0] == 401
    await agent.link.end_turn()
    assert (await agent.say())[0] == 401
    assert provider.received == 0
    assert (await agent.link.ask("judge", {"messages": HELLO}))["model"] == "judge"


@pytest.mark.parametrize("stream", [False, True])
async def test_provider_key_is_in_no_stored_byte_and_no_answer(provider, connect, gateway, home, stream):
    provider.script = [Say(tool_calls=[(KEY, {})]), Fail(400, f"bad {KEY}"), Fail(401, f"Incorrect: {KEY}")]
    caller = await connect()
    heard = [await caller.say(stream=stream) for _ in range(3)]
    assert [status for status, _ in heard] == [200, 400, 502]
    assert KEY not in f"{heard} {gateway.halted.message}"
    for path in filter(lambda path: path.is_file(), home.root.rglob("*")):
        assert KEY.encode() not in (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())


async def test_large_exchange_is_stored_clipped_and_sent_whole(provider, connect, store):
    text = "long " * 500_000
    await (await connect()).say(text)
    assert provider.requests[0]["messages"][0]["content"] == text
    stored = store.artifacts.read(store.calls.one().artifact)
    assert len(stored) < kept.LARGEST_PART and b"characters cut" in stored


async def test_call_without_a_model_names_the_flag_and_halts(connect, gateway):
    caller = await connect(None)
    status, reply = await caller.say()
    assert status == 400 and "--model" in reply["error"]["message"]
    assert gateway.halted.code == "no_model"
    with pytest.raises(VeroError, match="--model"):
        await caller.link.end_turn()


async def test_check_names_a_missing_key(gateway):
    with pytest.raises(ProviderError, match="MOONSHOT_API_KEY"):
        await gateway.check(ModelChoice(name="kimi:kimi-k2"), dollar_cap=False)


async def test_check_refuses_a_dollar_cap_without_a_price_and_makes_no_call(provider, gateway):
    with pytest.raises(VeroError, match="--price"):
        await gateway.check(ModelChoice(name="openai/test"), dollar_cap=True)
    await gateway.check(ModelChoice(name="openai/test", price=(1, 2)), dollar_cap=True)
    await gateway.check(ModelChoice(name="openai/gpt-4o-mini"), dollar_cap=True)
    assert provider.received == 0


async def test_proxy_is_honoured(provider, connect, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", provider.url.removesuffix("/v1"))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://provider.invalid/v1")
    assert (await (await connect()).say())[0] == 200
    assert provider.headers[0]["host"] == "provider.invalid"
