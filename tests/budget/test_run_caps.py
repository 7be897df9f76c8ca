import pytest
from hypothesis import given
from hypothesis import strategies as st

import vero
from tests.engine.test_runs import ASKS_THE_MODEL, run
from tests.support import make_suite, write_files
from tools.provider import Say
from vero.analysis.formatting import amount
from vero.budget.ledger import Ledger
from vero.cli.views import show_experiment
from vero.records.call import Payer
from vero.records.settings import BudgetLimit, RunSettings


def test_a_cap_on_trials_holds_across_resumes_and_no_default_moves_it(vero, tmp_path):
    make_suite(tmp_path / "tasks.jsonl")
    write_files(tmp_path, {"home/vero.toml": "max-trials = 99"})
    first = vero(
        "run", "--agent", "oracle", "--suite", "tasks.jsonl", "--max-trials", 5, "--json", expect=4
    ).json
    assert (first["reason"], first["trials"]["scored"]) == ("budget_exhausted", 5)
    assert vero("resume", "e1", "--json", expect=4).json["trials"]["scored"] == 5
    assert vero("resume", "e1", "--max-trials", 12, "--json").json["status"] == "complete"


@pytest.mark.parametrize(("cap", "low"), [("max_cost", 0.00016), ("max_tokens", 140)])
def test_a_run_stops_at_its_cap_and_resumes_under_a_higher_one(tmp_path, provider, capsys, cap, low):
    first = run(tmp_path, ASKS_THE_MODEL, sizes=(8, 0, 0), model="openai/m", price="1,2", **{cap: low})
    used = provider.spend if cap == "max_cost" else provider.input_tokens + provider.output_tokens
    assert (first.reason, 0 < used <= low) == ("budget_exhausted", True)
    assert first.faults == {}
    show_experiment(first)
    assert f"vero resume e1 --{cap.replace('_', '-')} " in capsys.readouterr().out
    assert vero.resume(first.id, RunSettings(**{cap: 10 * low})).score == 1
    assert provider.served == 8


@pytest.mark.parametrize("usage", [True, False])
def test_a_cap_that_estimates_used_up_says_so(tmp_path, provider, capsys, usage):
    provider.reply = lambda _: Say("2", usage=usage)
    stopped = run(tmp_path, ASKS_THE_MODEL, sizes=(8, 0, 0), model="openai/m", price="1,2", max_cost=0.00016)
    show_experiment(stopped)
    assert stopped.reason == "budget_exhausted"
    assert ("counts at its worst case" in " ".join(capsys.readouterr().out.split())) is not usage


def test_a_cap_on_time_ends_trials_in_flight_and_blames_no_agent(tmp_path, provider):
    provider.latency = 600
    first = run(tmp_path, ASKS_THE_MODEL, split="test", model="openai/m", max_time="1s")
    assert (first.reason, first.trials.scored, first.faults) == ("budget_exhausted", 0, {})
    provider.latency = 0
    assert vero.resume(first.id).trials.scored == 0
    assert vero.resume(first.id, RunSettings(max_time="1h")).score == 1


def test_work_side_by_side_is_charged_its_time_once(store):
    ledger = Ledger(store)
    for cap in ("time=1h", "train.time=1h"):
        ledger.open("c1", BudgetLimit.model_validate(cap))
    ledger.count_time(Payer(owners=("c1",)), 100, 110)
    ledger.count_time(Payer(owners=("c1",), split="train"), 105, 112)
    ledger.count_time(Payer(owners=("c1",)), 200, 203)
    assert {balance.name: balance.used for balance in ledger.balances("c1")} == {
        "seconds": 15,
        "train_seconds": 7,
    }


@given(st.text("trainseocdhm.=-+_ 019", max_size=24))
def test_a_cap_as_text_is_read_or_refused_clearly(text):
    try:
        limit = BudgetLimit.model_validate(f"train.seconds={text}")
    except ValueError as error:
        assert "must be" in str(error) or "less than" in str(error)
    else:
        assert (limit.split, limit.resource, limit.amount >= 0) == ("train", "seconds", True)


def test_amounts_are_written_in_full():
    assert [*map(amount, (2.575e-05, 1_234_567, 100, 0))] == ["0.00002575", "1234567", "100", "0"]


def test_the_hint_names_the_flag_of_the_cap_that_was_reached(vero, tmp_path):
    write_files(tmp_path, {"tasks.csv": "question,answer\n" + "".join(f"q{n},{n}\n" for n in range(9))})
    caps = ("--max-trials", 2, "--max-time", "1h")
    ran = vero("run", "--agent", "oracle", "--suite", "tasks.csv", "--split", "all", *caps, expect=4)
    assert "`vero resume e1 --max-trials N`" in ran.stdout
    assert vero("show", "e1", "--json").json["cap_reached"] == "trials"
    assert vero("resume", "e1", "--max-trials", 99, "--json").json["cap_reached"] is None
