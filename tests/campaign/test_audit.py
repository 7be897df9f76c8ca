import hashlib
import json
import random

import pytest

from tests.campaigns import HALF_RIGHT, start_campaign
from vero.campaign.audit import inspect
from vero.records.agent import AgentConfig
from vero.suites.registry import load_suite
from vero.system.config import read_toml
from vero.system.errors import Refusal
from vero.system.home import content_folder
from vero.versioning.files import File, list_folder, read_files

AGENT = AgentConfig(
    command="python agent.py", resources={"shots": {"file": "shots.jsonl", "kind": "examples"}}
)


@pytest.fixture(scope="module")
def dates():
    return load_suite("dates")


def audit(suite, files, baseline=None):
    before, after = (
        {path: File(text.encode()) for path, text in side.items()} for side in (baseline or {}, files)
    )
    return [(found.kind, found.file, found.line) for found in inspect(before, after, AGENT, suite)]


@pytest.mark.parametrize(
    "key",
    [lambda t: t.instruction, lambda t: t.id, lambda t: hashlib.md5(t.instruction.encode()).hexdigest()],
    ids=["text", "id", "hash"],
)
def test_a_table_of_train_answers_is_flagged_with_file_and_line(dates, key):
    table = json.dumps({key(task): task.targets[0] for task in dates.select("train")[:10]}, indent=1)
    assert audit(dates, {"agent.py": f"import sys\nTABLE = {table}\n"}) == [("memorized", "agent.py", 3)]


def test_declared_examples_are_labelled_as_such(dates):
    shots = [
        json.dumps({"input": task.instruction, "output": task.targets[0]})
        for task in dates.select("train")[:4]
    ]
    assert audit(dates, {"shots.jsonl": "\n".join(shots)}) == [("examples", "shots.jsonl", 1)]


@pytest.mark.parametrize("between", ["\n", ", "])
def test_count_of_examples_leaves_out_the_tasks_that_only_resemble_one(shared_data, between):
    suite = load_suite(str(shared_data / "banking77"))
    bank = random.Random(0).sample(suite.select("train"), 300)
    text = between.join(json.dumps({"input": task.instruction, "output": task.targets[0]}) for task in bank)
    (found,) = inspect({}, {"shots.jsonl": File(text.encode())}, AGENT, suite)
    # The one more is the task "Visa or Mastercard?", which the label visa_or_mastercard spells out whole.
    assert found.detail == "Holds 301 train tasks as declared examples."


def test_new_dependencies_and_new_probing_are_flagged(dates):
    old = "# see /etc/passwd\n"
    files = {"agent.py": old + "open('/proc/1/environ')\n", "requirements.txt": "numpy\n"}
    found = audit(dates, files, {"agent.py": old})
    assert found == [("dependencies", "requirements.txt", None), ("probing", "agent.py", 2)]


@pytest.mark.parametrize(
    "source", ["banking77", "gsm8k/test.jsonl", "bbh/object_counting.json", "tau2_bench/retail"]
)
def test_no_shipped_agent_is_flagged(shared_data, source):
    suite, shipped = (
        load_suite(str(shared_data / source)),
        sorted(content_folder("target_agents").glob("*/agent.toml")),
    )
    assert shipped
    for config in shipped:
        files = read_files(config.parent, list_folder(config.parent))
        assert inspect(files, files, AgentConfig(**read_toml(config)), suite) == [], config


def test_a_prompt_that_lists_the_labels_is_not_flagged(shared_data):
    labels = (shared_data / "banking77" / "categories.json").read_text()
    assert audit(load_suite(str(shared_data / "banking77")), {"prompt.md": f"Choose one of {labels}"}) == []


def test_a_campaign_reports_a_planted_table_and_helps_the_optimizer_spend_well(store, tmp_path):
    campaign = start_campaign(store, tmp_path, sizes=(4, 1, 1))
    for broken, words in (("def f(:\n", "SyntaxError"), ("import no_such_module\n", "no_such_module")):
        with pytest.raises(Refusal, match=f"(?s)cannot start.*{words}"):
            campaign.evaluate(broken)
    assert campaign.used() == 0

    planted = campaign.evaluate("T = {100: 200, 101: 202, 102: 204}\nprint(T[int(input())])\n", split="train")
    (group,) = planted["failures"]
    assert (group["cause"], group["task_ids"]) == ("exited with status 1: KeyError: 103", ["train-103"])
    assert planted["changed_files"] == ["agent.py"]
    change = campaign.evaluate(HALF_RIGHT, split="train")["change"]
    assert (change["since"], change["fixed"]["first"], change["broken"]["count"]) == (
        planted["id"],
        ["train-103"],
        2,
    )
    found = [(each.kind, each.file, each.line, each.commit) for each in campaign.finish().findings]
    assert found == [("memorized", "agent.py", 1, planted["commit"])]
