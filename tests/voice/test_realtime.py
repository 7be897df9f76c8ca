import asyncio
import socket
import ssl
from base64 import b64encode
from contextlib import asynccontextmanager

import pytest
from google import genai
from google.genai import errors, types

from tools.provider_voice import pcm
from vero.budget.ledger import Ledger, OverBudget
from vero.records.call import Payer
from vero.records.settings import BudgetLimit
from vero.suites.spoken.gemini_port import behind_tls, trusted_certificates
from vero.system.errors import ProviderError

OPENAI, GEMINI = "openai/gpt-realtime-1.5", "gemini/gemini-3.8-live"
SEVEN = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "7"}]}
MANUAL = {"type": "realtime", "audio": {"input": {"turn_detection": None}}}


@pytest.fixture
def budget(store):
    def open_account(dollars):
        Ledger(store).open("e1", BudgetLimit(resource="dollars", amount=dollars))
        return Payer(owners=("e1",))

    return open_account


def used(store):
    return Ledger(store).balances("e1")[0].used


async def until(session, *kinds):
    """The events up to one of these types, or to an error."""
    events = []
    async for event in session:
        events.append(event)
        if event.type in (*kinds, "error"):
            break
    return events


async def ask(session, text, **response):
    await session.input_audio_buffer.append(audio=b64encode(pcm(text)).decode())
    await session.input_audio_buffer.commit()
    await session.response.create(response=response)
    return await until(session, "response.done")


def transcript(events):
    return "".join(event.delta for event in events if event.type == "response.output_audio_transcript.delta")


@asynccontextmanager
async def live(caller, **config):
    """Google's SDK, on a port with TLS."""

    async def accept():
        await behind_tls(caller.link.door)((await asyncio.get_running_loop().sock_accept(listener))[0])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        serving = asyncio.create_task(accept())
        trusted = {"ssl": ssl.create_default_context(cadata=trusted_certificates().decode("ascii", "ignore"))}
        options = {"base_url": f"https://127.0.0.1:{listener.getsockname()[1]}", "async_client_args": trusted}
        client = genai.Client(api_key=caller.link.key, http_options=options)
        try:
            async with client.aio.live.connect(
                model="any", config={"response_modalities": ["AUDIO"], **config}
            ) as session:
                yield session
        finally:
            await serving


async def say(session, text, seconds=1):
    await session.send_realtime_input(
        audio=types.Blob(data=pcm(text, seconds), mime_type="audio/pcm;rate=24000")
    )
    await session.send_realtime_input(audio_stream_end=True)


async def reply(session):
    contents = [message.server_content async for message in session.receive()]
    return "".join(c.output_transcription.text for c in contents if c and c.output_transcription)


async def test_openai_session_is_reserved_before_audio_is_sent_and_charged_for_each_turn(
    voices, connect, store, budget, exchanges
):
    held = []
    voices.on_audio = lambda: held.append(used(store))
    caller = await connect(OPENAI, payer=budget(1))
    async with caller.openai().realtime.connect(model="any") as session:
        await session.session.update(session={**MANUAL, "model": "gpt-realtime-2", "tracing": "auto"})
        first, second = await ask(session, "21"), await ask(session, "4")
        await session.conversation.item.create(item=SEVEN)
        await session.response.create(response={"max_output_tokens": 4000})
        third = await until(session, "response.done")
    await caller.link.end_turn()
    assert [*map(transcript, (first, second, third))] == ["42", "8", "14"]
    assert [event.type for event in first[:2]] == ["session.created", "session.updated"]
    assert min(held) > 2048 * 64e-6 and used(store) == pytest.approx(voices.spend)
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend)
    assert [e["response"]["max_output_tokens"] for e in voices.requests if "response" in e] == [
        2048,
        2048,
        4000,
    ]
    assert "gpt-realtime-2" not in str(voices.requests) and "`session.tracing`" in str(exchanges()[0].notices)


async def test_provider_that_detects_the_end_of_speech_replies_only_when_the_gateway_asks(
    voices, connect, store
):
    caller = await connect(OPENAI, max_cost=1)
    async with caller.openai().realtime.connect(model="any") as session:
        for chunk in (pcm("21"), pcm("")):
            await session.input_audio_buffer.append(audio=b64encode(chunk).decode())
        assert transcript(await until(session, "response.done")) == "42"
    await caller.link.end_turn()
    assert voices.requests[-1]["response"] == {"max_output_tokens": 2048}
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend) and store.calls.count() == 1


async def test_long_openai_session_ends_at_its_cap_without_passing_it(voices, connect, store):
    caller = await connect(OPENAI, max_cost=0.13)
    async with caller.openai().realtime.connect(model="any") as session:
        await session.session.update(session={**MANUAL, "max_output_tokens": 50})
        turns = 0
        while (last := (await ask(session, "1"))[-1]).type != "error":
            turns += 1
    await caller.link.end_turn()
    assert last.error.code == "budget_exhausted" and caller.link.capped and turns > 1
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend) and voices.spend < 0.13
    assert sum(event["type"] == "input_audio_buffer.append" for event in voices.requests) == turns


async def test_spent_budget_lets_no_audio_through_and_leaves_the_trial_unscored(voices, connect, budget):
    payer = budget(0.01)
    first, second = await connect(OPENAI, payer=payer), await connect(GEMINI, payer=payer)
    async with first.openai().realtime.connect(model="any") as session:
        await session.input_audio_buffer.append(audio=b64encode(pcm("1")).decode())
        assert "budget" in (await until(session))[-1].error.message
    with pytest.raises(errors.APIError, match="budget"):
        async with live(second):
            pass
    for caller in (first, second):
        with pytest.raises(OverBudget):
            await caller.link.end_turn()
    assert [event["type"] for event in voices.requests] == ["session.update"]


@pytest.mark.parametrize("step", ["fail", "drop", "silence"])
async def test_provider_that_fails_a_turn_is_at_fault_and_the_cap_is_charged_its_worst(
    voices, connect, store, budget, step
):
    voices.script, caller = [step], await connect(OPENAI, payer=budget(1))
    await caller.link.agent_started(4)
    async with caller.openai().realtime.connect(model="any") as session:
        assert (await ask(session, "21"))[-1].type == "error"
    with pytest.raises(ProviderError):
        await caller.link.end_turn()
    assert 2048 * 64e-6 < used(store) < 1 and store.calls.spend().estimated


async def test_refused_key_stops_the_run(voices, connect, gateway, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-that-is-wrong")
    async with (await connect(OPENAI)).openai().realtime.connect(model="any") as session:
        assert "refused the key" in (await until(session))[-1].error.message
    assert gateway.halted.code == "key_refused"


async def test_bad_audio_and_a_refused_reply_cost_nothing_and_the_session_goes_on(voices, connect, store):
    caller = await connect(OPENAI, max_cost=5)
    async with caller.openai().realtime.connect(model="any") as session:
        await session.session.update(session=MANUAL)
        for audio, cause in (
            ("", "empty"),
            ("%%", "corrupt"),
            (b64encode(pcm("", 121)).decode(), "too long"),
        ):
            await session.input_audio_buffer.append(audio=audio)
            assert f"The audio is {cause}" in (await until(session))[-1].error.message
        assert "4096" in (await ask(session, "1", max_output_tokens=5000))[-1].error.message
        assert transcript(await ask(session, "21")) == "42"
    await caller.link.end_turn()
    assert store.calls.spend().cost_usd == pytest.approx(voices.spend)


async def test_gemini_session_is_reserved_before_audio_is_sent_and_charged_for_each_reply(
    voices, connect, store, budget
):
    held, caller = [], await connect(GEMINI, payer=budget(1))
    voices.on_audio, voices.script = lambda: held.append(used(store)), [None, "tool"]
    tools = [{"google_search": {}}, {"function_declarations": [{"name": "look_up"}]}]
    async with live(
        caller, tools=tools, system_instruction="Be brief.", output_audio_transcription={}
    ) as session:
        await say(session, "~~~~ 21 ????")
        assert await reply(session) == "42"
        await say(session, "4")
        (call,) = (await anext(session.receive())).tool_call.function_calls
        await session.send_tool_response(
            function_responses={"id": call.id, "name": call.name, "response": {"a_b": 7}}
        )
        assert await reply(session) == "14"
        await session.send_client_content(turns={"role": "user", "parts": [{"text": "5"}]})
        assert await reply(session) == "10"
    await caller.link.end_turn()
    setup = voices.requests[0]["setup"]
    assert (setup["model"], setup["generationConfig"]["maxOutputTokens"]) == ("models/gemini-3.8-live", 2048)
    assert setup["tools"] == [{"functionDeclarations": [{"name": "look_up"}]}] and "'a_b'" in str(
        voices.requests
    )
    assert (
        min(held) > 2048 * 12e-6 and used(store) == pytest.approx(voices.spend) and store.calls.count() == 4
    )
    assert [(use.name, use.arguments) for use in (await _activity(caller)).tool_calls] == [
        ("look_up", {"the_key": "8"})
    ]


@pytest.mark.parametrize("cap", ["trial", "shared"])
async def test_replies_that_gemini_starts_unasked_stay_under_the_cap(voices, connect, store, budget, cap):
    caller = await connect(GEMINI, **({"max_cost": 0.045} if cap == "trial" else {"payer": budget(0.045)}))
    replies = 0
    with pytest.raises(errors.APIError, match="budget"):
        async with live(caller, max_output_tokens=42) as session:
            await say(session, "21")
            while await reply(session):
                replies += 1
                voices.reply_unasked()
    # The last one began before the gateway could refuse it.
    assert replies > 1 and store.calls.count() == replies + 1 and voices.spend < 0.045
    assert cap == "trial" or voices.spend <= used(store) <= 0.045


async def test_room_for_an_unasked_reply_is_kept_between_turns_and_given_back(voices, connect, store, budget):
    caller = await connect(GEMINI, payer=budget(1))
    async with live(caller) as session:
        await say(session, "21")
        await reply(session)
        assert used(store) > voices.spend + 2048 * 12e-6
    await caller.link.end_turn()
    assert used(store) == pytest.approx(voices.spend) and store.calls.count() == 1


async def _activity(caller):
    await caller.link.agent_started(1)
    return await caller.link.activity()


async def test_reply_without_usage_is_charged_its_worst(voices, connect, store, budget):
    voices.script, caller = ["no usage"], await connect(GEMINI, payer=budget(1))
    async with live(caller) as session:
        await say(session, "21")
        assert await reply(session) == "42"
    assert used(store) > 2048 * 12e-6 > voices.spend and store.calls.spend().estimated


@pytest.mark.parametrize(("seconds", "cause"), [(0, "is empty"), (121, "is too long")])
async def test_bad_audio_ends_a_gemini_session_with_its_cause(voices, connect, seconds, cause):
    with pytest.raises(errors.APIError, match=f"The audio {cause}"):
        async with live(await connect(GEMINI)) as session:
            await session.send_realtime_input(
                audio=types.Blob(data=pcm("", seconds), mime_type="audio/pcm;rate=24000")
            )
            await reply(session)
    assert len(voices.requests) == 1
