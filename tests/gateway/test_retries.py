import asyncio
import json
import threading
import time

import pytest

from tools.provider import KEY, Fail, Say
from vero.gateway import retries
from vero.gateway.failures import refusal
from vero.system.errors import ProviderError, VeroError

HELLO = [{"role": "user", "content": "21"}]

pytestmark = pytest.mark.usefixtures("quick_retries")


async def test_retried_call_is_charged_once(provider, connect, store):
    provider.script = [Fail(500), Fail(429), Fail(529)]
    caller = await connect(price=(1, 2))
    assert (await caller.say())[0] == 200
    assert [call.cost_usd for call in store.calls.find()] == [pytest.approx(provider.spend)]
    await caller.link.end_turn()


async def test_retries_happen_in_one_layer(provider, connect, gateway):
    provider.failure_rate = 1
    caller = await connect()
    with pytest.raises(Exception, match="scripted failure"):
        await caller.openai().chat.completions.create(model="x", messages=HELLO)
    assert provider.received == len(retries.BACKOFF) + 1
    with pytest.raises(ProviderError):
        await caller.link.end_turn()
    assert gateway.halted is None


async def test_agent_that_asks_again_and_is_answered_is_scored(provider, connect):
    provider.script = [Say("word " * 50, cut=True)]
    caller = await connect()
    assert "[DONE]" not in (await caller.say(stream=True))[1]
    assert "[DONE]" in (await caller.say(stream=True))[1]
    await caller.link.end_turn()


async def test_provider_that_is_down_is_only_asked_whether_it_is_back(provider, connect):
    provider.failure_rate = 1
    assert [(await (await connect()).say())[0] for _ in range(3)] == [502] * 3
    assert provider.received == len(retries.BACKOFF) + 1 + 2 + 2
    provider.failure_rate, provider.script = 0, ["back", Fail(500), Fail(500), Fail(500)]
    assert [(await (await connect()).say())[0] for _ in range(2)] == [200] * 2


async def test_minute_limit_is_waited_out_and_the_wait_is_credited(provider, connect, gateway):
    provider.script = [
        Fail(429, "Limit on requests per min (RPM). See billing.", headers={"retry-after": "0.3"})
    ]
    caller = await connect()
    assert (await caller.say())[0] == 200
    assert await caller.link.credit() >= 0.29 and gateway.halted is None


@pytest.mark.parametrize(
    ("failure", "code", "fix"),
    [
        (Fail(429, "You exceeded your current quota.", "insufficient_quota"), "quota_spent", "credit"),
        (Fail(401), "key_refused", "OPENAI_API_KEY"),
        (Fail(400, "API key not valid."), "key_refused", "OPENAI_API_KEY"),
        (Fail(404), "unknown_model", "name"),
        (Fail(400, "Model Not Exist"), "unknown_model", "name"),
    ],
)
async def test_failure_that_cannot_pass_halts_at_once(provider, connect, gateway, failure, code, fix):
    provider.script = [failure]
    caller = await connect()
    await caller.say()
    assert (gateway.halted.code, gateway.halted.exit_code, provider.received) == (code, 2, 1)
    with pytest.raises(ProviderError, match=fix):
        await caller.link.end_turn()


async def test_agent_cannot_halt_the_run_by_having_its_words_echoed(provider, connect, gateway):
    provider.script = [
        "ok",
        Fail(400, "Invalid value: 'invalid api key, model_not_found, insufficient_quota'"),
    ]
    caller = await connect()
    assert [(await caller.say())[0] for _ in range(2)] == [200, 400] and gateway.halted is None


@pytest.mark.parametrize(
    ("status", "message", "headers", "kind"),
    [
        (429, "Rate limit reached on requests per day (RPD)", {}, "quota_spent"),
        (429, "You exceeded your current quota: GenerateRequestsPerMinutePerProject", {}, "rate_limited"),
        (429, "Slow down", {"retry-after": "40000"}, "quota_spent"),
        (429, "Slow down", {"retry-after": "Thu, 01 Jan 2099 00:00:00 GMT"}, "quota_spent"),
        (429, "Slow down", {"retry-after": "soon"}, "rate_limited"),
        (429, "Request too large for gpt-4o on tokens per min", {}, "bad_request"),
        (400, "Your credit balance is too low to access the API", {}, "quota_spent"),
        (402, "Pay up", {}, "quota_spent"),
        (403, "Your input was flagged", {}, "bad_request"),
        (408, "Timed out", {}, "provider"),
    ],
)
def test_refusals_are_told_apart(status, message, headers, kind):
    assert refusal(status, json.dumps({"error": {"message": message}}), headers).kind == kind


async def test_unreachable_provider_halts(provider, connect, gateway):
    provider.__exit__()
    await (await connect()).say()
    assert gateway.halted.code == "provider_unreachable" and "OPENAI_BASE_URL" in gateway.halted.message


async def test_provider_is_not_blamed_while_vero_is_too_busy_to_connect(
    provider, connect, gateway, monkeypatch
):
    monkeypatch.setattr("vero.gateway.backends.direct._CONNECT_SECONDS", 0.02)
    monkeypatch.setattr(retries, "UNREACHABLE_SECONDS", 0.02)
    call = asyncio.create_task((await connect()).link.ask("agent", {"messages": HELLO}))
    for _ in range(30):
        time.sleep(0.03)
        await asyncio.sleep(0)
    await call
    assert provider.received == 1 and not gateway.halted


async def test_agent_that_gives_up_during_an_outage_is_not_blamed(provider, connect, monkeypatch):
    monkeypatch.setattr("vero.gateway.gateway.GRACE_SECONDS", 0)
    retried = threading.Event()
    provider.script, provider.reply = [Fail(503)], lambda _: retried.set() or asyncio.Event().wait()
    caller = await connect()
    call = asyncio.create_task(caller.say())
    await asyncio.to_thread(retried.wait, 60)
    with pytest.raises(ProviderError, match="503"):
        await caller.link.end_turn()
    await call


async def test_failing_store_halts(provider, connect, gateway, store):
    folder = store.home.folder("artifacts")
    folder.rmdir()
    folder.touch()
    caller = await connect()
    assert (await caller.say())[0] == 500 and gateway.halted.code == "store"
    assert store.calls.one().output_tokens == provider.output_tokens
    with pytest.raises(VeroError):
        await caller.link.end_turn()


async def test_capacity_settles_near_what_the_provider_serves(provider, connect, gateway):
    provider.capacity, provider.latency = 8, 0.05
    caller = await connect()
    assert gateway.capacity(64) == 64

    async def work():
        return [(await caller.say())[0] for _ in range(4)]

    assert await asyncio.gather(*(work() for _ in range(64))) == [[200] * 4] * 64
    assert 0 < provider.refused < provider.served
    assert gateway.capacity(64) < 64 and gateway.capacity(2) == 2


@pytest.mark.parametrize("header", ["x-ratelimit-remaining-requests", "anthropic-ratelimit-tokens-remaining"])
async def test_capacity_follows_rate_limit_headers_down_and_up(provider, connect, gateway, header):
    provider.script = [Say("ok", headers={header: "1"}), Say("ok", headers={header: "100000"})]
    caller = await connect()
    await caller.say()
    assert gateway.capacity(64) == 2
    await caller.say()
    assert gateway.capacity(64) == 64


async def test_litellm_translates_chat_and_its_failures_are_blamed_alike(
    provider, connect, gateway, store, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    provider.script = [Fail(500), Say("lost", cut=True), Say("Adding.", [("add", {"a": 1})]), Fail(400)]
    caller = await connect("anthropic/claude-haiku-4-5", effort="low")
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    status, stream = await caller.say(tools=tools, stream=True, max_tokens=100)
    assert status == 200 and '"name":"add"' in stream and provider.paths == ["/v1/messages"] * 3
    assert (provider.requests[0]["max_tokens"], provider.requests[0]["thinking"]["budget_tokens"]) == (
        1124,
        1024,
    )
    assert [call.estimated for call in store.calls.find()] == [True, False]
    assert (await caller.say())[0] == 400
    broken = {"type": "image_url", "image_url": {"url": "data:not-an-image"}}
    assert (await caller.say([broken]))[0] == 400
    await caller.link.end_turn()
    provider.script = [Fail(401, f"bad {KEY}")]
    await (await connect("anthropic/claude-haiku-4-5")).say()
    assert gateway.halted.code == "key_refused" and KEY not in gateway.halted.message


async def test_limit_that_never_lifts_halts_the_run(provider, connect, gateway, monkeypatch):
    monkeypatch.setattr(retries, "LIMITED_SECONDS", 0.05)
    provider.reply = lambda _: Fail(429)
    assert (await (await connect()).say())[0] == 502
    assert gateway.halted.code == "rate_limited" and provider.received >= 3
