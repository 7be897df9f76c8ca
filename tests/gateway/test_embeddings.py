import math

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tools.provider import Fail
from tools.provider_embeddings import embed, vector
from vero.budget.ledger import Ledger, OverBudget
from vero.gateway.transcript import turns
from vero.records.call import Payer
from vero.records.settings import BudgetLimit, ModelChoice
from vero.system.errors import ProviderError

SMALL = "text-embedding-3-small"
SELF_HOSTED = ModelChoice(name="openai/letters-embed", price=(0.5, 0))
HELLO_WORLD = [9906, 1917]
"""In cl100k_base."""


async def post(caller, given="Hello", model=SMALL, **fields):
    return await caller.post({"model": model, "input": given, **fields}, "/v1/embeddings")


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
async def test_sdk_gets_the_named_models_vectors_at_its_price(provider, connect, store, exchanges, encoding):
    client = (await connect(max_cost=1)).openai()
    reply = await client.embeddings.create(model=SMALL, input=["abc", "zebra crossing"], **encoding)
    assert [item.index for item in reply.data] == [0, 1]
    assert reply.data[1].embedding == pytest.approx(vector("zebra crossing"))
    (call,) = store.calls.find()
    assert (call.model, call.input_tokens, call.output_tokens) == (f"openai/{SMALL}", 5, 0)
    assert call.cost_usd == pytest.approx(provider.spend) and provider.spend > 0
    assert reply.usage.prompt_tokens == 5
    assert [turn.text for turn in turns(exchanges()[0])] == ["abc\nzebra crossing", "(vectors: 2)"]


async def test_dimensions_reach_the_provider_and_its_refusal_is_the_agents_fault(provider, connect):
    caller = await connect()
    reply = await caller.openai().embeddings.create(model=SMALL, input="abc", dimensions=4)
    assert reply.data[0].embedding == pytest.approx(vector("abc", 4))
    assert (await post(caller, dimensions=5000))[0] == 400
    await caller.link.end_turn()
    assert caller.link.unserved_request(agent_failed=True) is None


@pytest.mark.parametrize("given", [HELLO_WORLD, [HELLO_WORLD]])
async def test_token_arrays_are_turned_into_text_unless_the_model_is_openais(
    provider, connect, exchanges, given
):
    await post(await connect(), given)
    await post(await connect(embedding=SELF_HOSTED), given)
    assert [request["input"] for request in provider.requests] == [[HELLO_WORLD], ["Hello world"]]
    as_sent, as_text = exchanges()
    assert not as_sent.notices and "back into text" in as_text.notices[0]
    assert turns(as_sent)[0].text == "Hello world"


async def test_cap_covers_the_text_that_token_arrays_stand_for(provider, connect):
    spaces = [58040] * 50  # Each of these tokens is 128 spaces, so the provider would count 1,600.
    status, _ = await post(await connect(embedding=SELF_HOSTED, max_cost=1500 * 0.5e-6), spaces)
    assert (status, provider.received) == (402, 0)


async def test_batch_that_does_not_fit_a_cap_is_never_sent(provider, connect, store):
    batch = ["word " * 4000] * 10  # Far more than the model's context, which limits each text alone.
    own = await connect(max_cost=30_000 * 0.02e-6)
    assert (await post(own, batch))[0] == 402 and own.link.capped
    Ledger(store).open("e1", BudgetLimit(resource="tokens", amount=30_000))
    shared = await connect(payer=Payer(owners=("e1",)))
    assert (await post(shared, batch))[0] == 402
    assert provider.received == 0
    assert (await post(shared, batch[:1]))[0] == 200
    with pytest.raises(OverBudget):
        await shared.link.end_turn()


async def test_repeated_call_is_reused_and_costs_nothing(provider, connect, store):
    texts = [f"text {n}" for n in range(50)]
    replies = [await post(await connect(reuse_scope="runs"), texts) for _ in range(2)]
    assert replies[0] == replies[1] and provider.received == 1
    spend = store.calls.spend()
    assert spend.reused_calls == 1 and spend.cost_without_reuse_usd == pytest.approx(2 * provider.spend)


async def test_reply_too_large_to_keep_is_traced_and_paid_for_again(
    provider, connect, exchanges, monkeypatch
):
    monkeypatch.setattr("vero.gateway.exchange_writer.LARGEST_VECTORS", 200)
    replies = [await post(await connect(reuse_scope="runs"), ["a", "b"]) for _ in range(2)]
    assert replies[0] == replies[1] and provider.received == 2
    assert turns(exchanges()[0])[-1].text == "(vectors: 2)"


async def test_vectors_are_put_in_order_and_a_missing_one_is_asked_for_again(
    provider, connect, quick_retries
):
    whole = embed({"model": SMALL, "input": ["a", "b"]})
    provider.script = [Fail(503), {**whole, "data": whole["data"][:1]}, {"data": whole["data"][::-1]}]
    status, reply = await post(await connect(), ["a", "b"])
    assert status == 200 and reply["data"][0]["embedding"] == pytest.approx(vector("a"))


@pytest.mark.parametrize(
    "given", [None, [], [[]], ["a", [1]], [1.5], [-1], [True], {"a": 1}, ["a"] * 2049, [[1] * 300_001]]
)
async def test_malformed_input_is_refused(provider, connect, given):
    status, reply = await post(await connect(), given)
    assert (status, provider.received) == (400, 0) and "input" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("model", "asked", "grant", "advice"),
    [
        ("openai/test", "no-such-model", {}, "--embedding-model"),
        ("openai/test", "letters-embed", {"max_cost": 1}, "--model-price openai/letters-embed="),
        ("openai/test", "../files", {}, "--embedding-model"),
        ("anthropic/claude-sonnet-5-5", SMALL, {}, "--embedding-model"),
        ("huggingface/some/model", "unlisted/model", {}, "--embedding-model"),
        ("local/some/model", "stranger/model", {}, "--embedding-model"),
        ("local/some/model", "local//some/folder", {}, "--embedding-model"),
        (None, SMALL, {}, "--embedding-model"),
    ],
)
async def test_model_that_cannot_be_had_voids_the_trial_and_not_the_run(
    provider, connect, gateway, model, asked, grant, advice
):
    caller = await connect(model, price=(1, 1), **grant)
    assert (await post(caller, model=asked))[0] == 400
    await caller.link.end_turn()
    cause = caller.link.unserved_request(agent_failed=False)
    assert "POST /v1/embeddings" in cause and advice in cause and gateway.halted is None


@pytest.mark.parametrize(("status", "is_outage"), [(503, True), (404, False)])
async def test_hub_that_is_down_is_an_outage_and_one_that_lacks_the_model_is_not(
    connect, gateway, monkeypatch, tmp_path, status, is_outage
):
    async def refuse(_):
        return web.Response(status=status, headers={} if is_outage else {"X-Error-Code": "RepoNotFound"})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", refuse)
    async with TestServer(app) as hub:
        template = f"http://127.0.0.1:{hub.port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        caller = await connect("local/some/model")
        assert (await post(caller, model="all-made-up"))[0] >= 400
    assert bool(caller.link.unserved_request(agent_failed=True)) != is_outage
    assert isinstance(gateway.halted, ProviderError) == is_outage


@pytest.mark.parametrize("allowed", ["openai/gpt-4o-mini", "openai/unlisted", "anthropic/unlisted"])
async def test_asking_an_allowed_chat_model_for_embeddings_does_not_stop_the_run(
    provider, connect, gateway, allowed
):
    caller = await connect(allowed=(ModelChoice(name=allowed),))
    assert (await post(caller, model=allowed.partition("/")[2]))[0] == 400
    assert "--embedding-model" in caller.link.unserved_request(agent_failed=True) and gateway.halted is None


async def test_chat_that_names_an_allowed_embedding_model_gets_the_main_model(provider, connect, store):
    caller = await connect(allowed=(ModelChoice(name=f"openai/{SMALL}"),))
    await caller.openai().chat.completions.create(model=SMALL, messages=[{"role": "user", "content": "1"}])
    assert [call.model for call in store.calls.find()] == ["openai/test"]


async def test_users_own_embedding_model_that_the_provider_lacks_stops_the_run(provider, connect, gateway):
    caller = await connect(embedding=ModelChoice(name="openai/no-such-model"))
    await post(caller)
    with pytest.raises(ProviderError, match="does not know that model"):
        await caller.link.end_turn()
    assert gateway.halted


async def test_synthetic_vectors_depend_on_the_text_alone(connect):
    _, reply = await post(await connect("mock/synthetic"), ["a", "b", "a"], dimensions=8)
    first, other, again = (item["embedding"] for item in reply["data"])
    assert first == again != other and len(first) == 8 and math.hypot(*first) == pytest.approx(1)


@pytest.mark.slow
async def test_provider_reached_through_litellm_serves_embeddings(provider, connect, store, monkeypatch):
    monkeypatch.setenv("LITELLM_PROXY_API_BASE", provider.url)
    monkeypatch.setenv("LITELLM_PROXY_API_KEY", provider.key)
    caller = await connect(embedding=ModelChoice(name="litellm_proxy/letters-embed", price=(0.5, 0)))
    reply = await caller.openai().embeddings.create(model="any", input=["abc", "de"], dimensions=4)
    assert reply.data[1].embedding == pytest.approx(vector("de", 4))
    assert store.calls.spend().cost_usd == pytest.approx(provider.spend)
