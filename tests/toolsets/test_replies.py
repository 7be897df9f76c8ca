"""What the tools say: short, with every released key, and with the facts that an optimizer needs."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.campaigns import RIGHT, start_campaign
from tests.support import ROOT, unavailable
from tools.bench_replies import AGENT, EARLIER, lost_keys, replies_of
from vero.system.errors import Refusal, VeroError
from vero.system.text import printable
from vero.toolsets.digits import shortened
from vero.toolsets.toolbox import render, tabulated


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_replies_keep_every_released_key():
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", EARLIER], capture_output=True).returncode:
        unavailable(f"this clone lacks the released commit {EARLIER}")
    before, after = replies_of(EARLIER, tasks=3), replies_of(None, tasks=3)
    assert lost_keys(before, after) == []
    assert "ExperimentViewer_list: experiments.0.latency" in lost_keys(after, before)
    assert all(reply["shell"] == reply["mcp"] + "\n" for reply in after)


@given(st.dictionaries(st.text(), st.text() | st.floats(allow_nan=False)))
def test_rendered_reply_reads_back_the_same_and_holds_nothing_for_a_terminal(reply):
    assert json.loads(text := render(reply)) == reply
    assert printable(text) == text


@given(
    st.lists(st.dictionaries(st.sampled_from(["task_id", "feedback", "score"]), st.integers()), max_size=20)
)
def test_table_holds_every_key_and_value_and_is_never_longer(items):
    table = tabulated({"results": items})["results"]
    assert len(render(table)) <= len(render(items))
    if isinstance(table, dict):
        rows = (zip(table["columns"], row, strict=False) for row in table["rows"])
        table = [{key: value for key, value in row if value is not None} for row in rows]
    assert table == items


def test_figures_are_rounded_but_never_to_a_full_score():
    figures = {"score": 2 / 3, "interval": (0.123456, 0.98765), "cost_usd": 1.23456e-5, "trials": 12345}
    assert shortened(figures) == {
        "score": 0.6667,
        "interval": [0.123, 0.988],
        "cost_usd": 1.23e-5,
        "trials": 12345,
    }
    assert shortened({"score": 0.99999})["score"] < 1


def test_commit_whose_calls_were_reused_still_shows_its_cost_and_latency(provider, store, tmp_path):
    code = AGENT + "print(reply)\n"
    campaign = start_campaign(store, tmp_path, code, sizes=(2, 2, 1), model="openai/test", price=(1.37, 2.91))
    paid = campaign.call("ExperimentViewer_list")["experiments"][0]["cost_usd"]
    train = campaign.evaluate(code + "# A comment.\n", "train")
    assert (train["cost_usd"], train["trial_cost_usd"]) == (0, pytest.approx(paid / 2, rel=0.01))
    assert paid > 0 < train["latency"]

    validation = campaign.evaluate()
    compared = campaign.call("ExperimentViewer_compare", a="e2", b=validation["id"])
    held_out = [validation["trial_cost_usd"], validation["latency"]]
    assert held_out == [compared["cost_means"][1], compared["latency_means"][1]]
    assert held_out == [float(f"{figure:.2g}") for figure in held_out]
    assert compared["cost_ratio"] == 1


FAILING = """
import sys
n = int(input())
print(f"looking at {n}", file=sys.stderr)
if n % 100 < 2:
    base64.decode(n)
if n % 100 < 6:
    raise KeyError(f"k{n}")
raise ValueError(f"row {n} needs 12 columns")
"""


def test_failures_keep_the_useful_word_and_traces_are_searched_on_train_only(vero, store, tmp_path):
    campaign = start_campaign(store, tmp_path, FAILING, sizes=(8, 1, 1))
    failures = campaign.call("ExperimentViewer_trials", experiment="e1")["failures"]
    assert [(group["trials"], group["cause"].partition(": ")[2]) for group in failures] == [
        (4, "KeyError: 'k102'|'k103'|'k104'|…"),
        (2, "NameError: name 'base64' is not defined"),
        (2, "ValueError: row … needs 12 columns"),
    ]

    table = vero("tool", "c1", "ExperimentViewer_trials", "--table", "--args", '{"experiment": "e1"}').json
    assert (len(table["results"]["rows"]), "log_end" in table["results"]["columns"]) == (8, True)

    def search(pattern, **arguments):
        return campaign.call("ExperimentViewer_search", pattern=pattern, **arguments)

    campaign.evaluate(RIGHT, "train", task_ids=["train-100"])
    found = search(r"(?i)nameerror: .*")
    assert (found["searched"], found["by_experiment"]) == (9, {"e1": 2})
    assert [(match["task_id"], match["event"]) for match in found["matches"]] == [
        ("train-100", "log"),
        ("train-101", "log"),
    ]
    assert found["matches"][0]["text"].strip().endswith("'base64' is not defined")
    assert search("^200$", event="answer", outcome="passed")["by_experiment"] == {"e3": 1}
    assert (search("looking at 1")["total"], search("looking at 2")["total"]) == (8, 0)
    with pytest.raises(Refusal, match="held-out"):
        search("looking", experiment="e2")
    with pytest.raises(VeroError, match="not a regular expression"):
        search("(")
