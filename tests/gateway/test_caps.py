import asyncio
import threading

import pytest

from tools.provider import Fail, Say
from vero.budget.ledger import Ledger, OverBudget
from vero.gateway.gateway import Gateway
from vero.records.call import Grant, Payer
from vero.records.settings import BudgetLimit, ModelChoice
from vero.system.errors import ProviderError, VeroError

PRICE = (1.0, 2.0)
PAYER = Payer(owners=("e1",))
HELLO = {"messages": [{"role": "user", "content": "21"}]}
MODEL = ModelChoice(name="openai/test", price=PRICE)


@pytest.fixture
def cap(store):
    def open_account(amount, resource="dollars"):
        Ledger(store).open("e1", BudgetLimit(resource=resource, amount=amount))
        return lambda: Ledger(store).balances("e1")[0].used

    return open_account


async def spend_all(gateway, workers, request=HELLO, payer=PAYER):
    async def work():
        with pytest.raises(OverBudget):
            while True:
                async with gateway.issue(Grant(model=MODEL, payer=payer)) as link:
                    reply = await link.ask("agent", request)
                assert reply["choices"][0]["finish_reason"] == "stop"

    await asyncio.gather(*(work() for _ in range(workers)))


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 300}, {"max_completion_tokens": 100_000}])
async def test_64_callers_use_most_of_a_dollar_cap_and_never_more(provider, gateway, store, cap, limit):
    provider.reply = lambda _: Say("an answer", output_tokens=200)
    used = cap(0.03)
    await spend_all(gateway, 64, HELLO | limit)
    assert 0.8 * 0.03 <= provider.spend <= 0.03
    assert used() == pytest.approx(provider.spend) == store.calls.spend().cost_usd
    assert gateway.halted.code == "budget_exhausted"


async def test_token_cap_is_hard(provider, gateway, cap):
    provider.reply = lambda _: Say("an answer", output_tokens=200)
    used = cap(5000, "tokens")
    await spend_all(gateway, 16)
    assert 4000 <= provider.input_tokens + provider.output_tokens == used() <= 5000


async def test_of_8_calls_at_once_with_money_for_one_one_is_sent(provider, connect, cap):
    provider.reply = lambda _: Say("an answer", output_tokens=1000)
    cap(0.00211)
    caller = await connect(price=PRICE, payer=PAYER)
    statuses = [
        status for status, _ in await asyncio.gather(*(caller.say(max_tokens=1000) for _ in range(8)))
    ]
    assert sorted(statuses) == [200] + [402] * 7 and provider.served == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_answer_cut_by_the_runs_low_money_is_withheld_and_unscored(
    provider, connect, gateway, cap, stream
):
    provider.reply = lambda _: Say("a long answer " * 100, output_tokens=1000)
    used = cap(0.001)
    caller = await connect(price=PRICE, payer=PAYER)
    status, reply = await caller.say(max_tokens=2000, stream=stream)
    assert status == 402 and "long answer" not in str(reply)
    assert 0 < provider.spend == pytest.approx(used()) and used() <= 0.001
    with pytest.raises(OverBudget):
        await caller.link.end_turn()
    assert not caller.link.capped and gateway.halted


async def test_answer_longer_than_veros_own_limit_is_asked_for_again(provider, connect, cap):
    provider.reply = lambda _: Say("a long answer", output_tokens=6000)
    used = cap(1)
    status, reply = await (await connect(price=PRICE, payer=PAYER)).say()
    assert (status, reply["choices"][0]["message"]["content"]) == (200, "a long answer")
    assert provider.served == 2 and used() == pytest.approx(provider.spend)


async def test_agents_own_limit_cuts_as_usual(provider, connect, cap):
    provider.reply = lambda _: Say("a long answer", output_tokens=6000)
    cap(1)
    _, reply = await (await connect(price=PRICE, payer=PAYER)).say(max_tokens=50)
    assert (reply["choices"][0]["finish_reason"], provider.served) == ("length", 1)


async def test_provider_that_refuses_veros_limit_halts_instead_of_scoring_zero(
    provider, connect, gateway, cap
):
    provider.script = [Fail(400, "max_tokens is too large: 4096")]
    cap(1)
    await (await connect(price=PRICE, payer=PAYER)).say()
    assert gateway.halted.code == "settings_refused"


async def test_final_scoring_spends_the_reserve_after_the_search_has_spent_the_rest(
    provider, gateway, store, cap
):
    provider.reply = lambda _: Say("an answer", output_tokens=200)
    cap(0.01)
    Ledger(store).set_aside("e1", 0.005)
    await spend_all(gateway, 4)
    assert 0.004 <= provider.spend <= 0.005
    await spend_all(gateway, 4, payer=Payer(owners=("e1",), final=True))
    assert 0.009 <= provider.spend <= 0.01


async def test_two_gateways_share_one_cap(provider, gateway, store, cap):
    provider.reply = lambda _: Say("an answer", output_tokens=200)
    cap(0.01)
    async with Gateway(store) as other:
        await asyncio.gather(*(spend_all(each, 8, HELLO | {"max_tokens": 300}) for each in (gateway, other)))
    assert 0.008 <= provider.spend <= 0.01


async def test_trial_cap_stops_one_agent_which_is_still_graded(provider, connect, gateway):
    provider.reply = lambda _: Say("an answer", output_tokens=200)
    caller = await connect(price=PRICE, max_cost=0.002, judge=MODEL)
    heard = await asyncio.gather(*(caller.say() for _ in range(20)))
    assert {status for status, _ in heard} == {200, 402} and 0.0016 <= provider.spend <= 0.002
    await caller.link.end_turn()
    assert caller.link.capped and gateway.halted is None
    assert await caller.link.ask("judge", HELLO)


@pytest.mark.parametrize("grant", [{"max_cost": 1}, {"payer": PAYER}])
async def test_unpriced_model_is_never_called_under_a_dollar_cap(provider, connect, cap, grant):
    cap(1)
    with pytest.raises(VeroError, match="--price"):
        await (await connect(**grant)).link.ask("agent", HELLO)
    assert provider.received == 0


async def test_cut_stream_is_charged_as_an_estimate_and_is_the_providers_fault(provider, connect, store, cap):
    provider.script = [Say("word " * 200, cut=True)]
    used = cap(1)
    caller = await connect(price=PRICE, payer=PAYER)
    status, stream = await caller.say(stream=True, max_tokens=400)
    assert status == 200 and "word" in stream and "reply_lost" in stream and "[DONE]" not in stream
    call = store.calls.one()
    assert call.estimated and call.output_tokens > 100 and call.cost_usd > 0
    assert used() >= provider.spend
    with pytest.raises(ProviderError):
        await caller.link.end_turn()


async def test_lost_reply_is_charged_and_asked_for_again(provider, connect, store):
    provider.script = [Say("lost", cut=True)]
    caller = await connect(price=PRICE)
    assert (await caller.say())[0] == 200
    assert [call.estimated for call in store.calls.find()] == [True, False]
    await caller.link.end_turn()


async def test_reply_without_usage_is_estimated_not_free(provider, connect, store):
    provider.script = [Say("word " * 200, usage=False)]
    await (await connect(price=PRICE)).say()
    assert store.calls.one().estimated and store.calls.one().cost_usd == pytest.approx(
        provider.spend, rel=0.3
    )


async def test_call_left_in_flight_is_settled_at_its_worst_case(provider, connect, store, cap, monkeypatch):
    monkeypatch.setattr("vero.gateway.gateway.GRACE_SECONDS", 0)
    arrived = threading.Event()
    provider.reply = lambda _: arrived.set() or asyncio.Event().wait()
    used = cap(1)
    caller = await connect(price=PRICE, payer=PAYER)
    call = asyncio.create_task(caller.say(max_tokens=500))
    await asyncio.to_thread(arrived.wait, 60)
    await caller.link.end_turn()
    assert (await call)[0] == 401
    assert (store.calls.one().status, store.calls.one().estimated) == (499, True) and used() > 0.001


async def test_calls_cancelled_at_any_moment_hold_nothing_and_hide_no_spend(provider, gateway, store, cap):
    used, request = cap(10**6, "tokens"), HELLO | {"max_tokens": 50}
    async with gateway.issue(Grant(model=MODEL, payer=PAYER)) as session:
        await session.ask("agent", request)

    async def cancel_after(turns):
        async with gateway.issue(Grant(model=MODEL, payer=PAYER)) as session:
            call = asyncio.create_task(session.ask("agent", request))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            await asyncio.wait([call])

    before = used()
    await cancel_after(1)  # While its reservation waits to be committed.
    assert (used(), store.calls.count()) == (before, 1)
    await asyncio.gather(*map(cancel_after, range(60)))
    assert store.calls.count(status=None) == 0
    assert used() >= provider.input_tokens + provider.output_tokens
    # No call is still counted as in flight, or this one would wait for it for ever.
    cap(used() + 1, "tokens")
    with pytest.raises(OverBudget):
        async with asyncio.timeout(30), gateway.issue(Grant(model=MODEL, payer=PAYER)) as session:
            await session.ask("agent", request)


async def test_call_is_in_the_ledger_before_it_is_sent_and_settled_before_it_is_answered(
    provider, gateway, store, cap
):
    used, stored_when_sent = cap(1), []

    def reply(request):
        stored_when_sent.append(store.calls.count(task_id=request["messages"][0]["content"]))
        return Say("an answer")

    async def call(name):
        async with gateway.issue(Grant(model=MODEL, payer=PAYER, task_id=name)) as session:
            await session.ask("agent", {"messages": [{"role": "user", "content": name}], "max_tokens": 50})
            return store.calls.one(task_id=name).status

    provider.reply = reply
    assert await asyncio.gather(*map(call, map(str, range(16)))) == [200] * 16
    assert stored_when_sent == [1] * 16
    assert used() == pytest.approx(provider.spend)
