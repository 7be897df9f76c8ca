"""Fixed, retrieved and worked examples, through the built-in agent `minimal` and a scripted model."""

import json
import shutil

import pytest

import vero
from tests.support import make_agent, make_suite
from vero.campaign.audit import HeldOutTasks
from vero.drivers.search_examples import BANK_BYTES, Example, bank_of
from vero.records.suite import Task
from vero.system.errors import VeroError
from vero.system.home import content_folder
from vero.versioning.mirror import Mirror

SHIPPED = content_folder("target_agents")
TOPICS = [f"{first}{second}ble" for first in ("ta", "ro", "mu", "ki") for second in "mnpr"]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def topics(tmp_path):
    """More labels than a first fixed set holds. Only a task's topic tells its label."""
    rows = [
        {"id": f"{split}-{topic}", "split": split, "input": f"{opening} {topic}", "target": topic.upper()}
        for split, opening in (("train", "where is"), ("validation", "I lost"), ("test", "please send"))
        for topic in TOPICS
    ]
    return write_rows(tmp_path / "topics.jsonl", rows)


def optimize(agent, suite, budget, limit=3, **options):
    settings = {"model": "openai/test", "budget": budget, "limit": limit, "holdout": "winner"}
    return vero.optimize(agent, suite, "search", optimizer_options=options, **settings)


def lines_of(store, commit, path="prompts/examples.jsonl"):
    return [json.loads(line) for line in Mirror(store.home).files(commit)[path].text.splitlines()]


def last_example(request):
    *before, _ = request["messages"]
    return before[-1]["content"] if len(before) > 1 else "?"


def test_retrieval_draws_on_all_of_train_whatever_the_limit(provider, store, topics):
    provider.reply = last_example
    verdict = optimize("minimal", topics, budget=4)
    assert [row.message for row in verdict.commits[1:]] == ["16 retrieved examples"]
    assert (verdict.baseline.test, verdict.winner.test) == (0, 1)
    assert {line["id"] for line in lines_of(store, verdict.winner.commit)} == {f"train-{t}" for t in TOPICS}

    provider.requests.clear()
    on_train = vero.run(f"vero:{verdict.winner.commit}", topics, split="train", limit=3, model="openai/test")
    assert (on_train.score, len(provider.requests)) == (0, 3), "a task is never its own example"


def test_fixed_examples_win_where_they_score_higher(provider, store, topics):
    def needs_eight(request):
        topic = request["messages"][-1]["content"].split()[-1]
        return topic.upper() if len(request["messages"]) > 16 else "?"

    provider.reply = needs_eight
    verdict = optimize("minimal", topics, budget=4)
    assert [row.validation for row in verdict.commits] == [0, 0, 1]
    assert [line["retrieved"] for line in lines_of(store, verdict.winner.commit)] == [False] * 8


def test_correct_reasoning_on_train_is_kept_as_worked_examples(provider, store, tmp_path):
    def reasons_when_shown_how(request):
        *before, task = request["messages"]
        n = int(task["content"])
        if n in (100, 101) or any("added to itself" in turn["content"] for turn in before):
            return f"When {n} is added to itself we get\n{2 * n}"
        return f"I would guess that it might be\n{n}"

    provider.reply = reasons_when_shown_how
    agent = shutil.copytree(SHIPPED / "minimal", tmp_path / "agent")
    code = (agent / "agent.py").read_text()
    (agent / "agent.py").write_text(code.replace(".strip())).strip())", ".strip())).split()[-1])"))
    verdict = optimize(agent, make_suite(tmp_path / "tasks.jsonl", 4, 2, 2), budget=2, limit=4)
    assert verdict.winner.message.startswith("2 worked examples")
    assert {line["input"]: line["output"] for line in lines_of(store, verdict.winner.commit)} == {
        "100": "When 100 is added to itself we get\n200",
        "101": "When 101 is added to itself we get\n202",
    }
    assert verdict.winner.test == 1


def test_no_train_or_must_pass_task_is_scored_with_itself_as_an_example(provider, store, tmp_path):
    code = """
        import json
        n, shots = input(), [json.loads(line)["input"] for line in open("shots.jsonl")]
        print("own example" if n in shots else 2 * int(n) if n == "200" and shots else 0)
    """
    config = '[resources]\nshots = { file = "shots.jsonl", kind = "examples" }'
    agent = make_agent(tmp_path / "agent", code, config, {"shots.jsonl": ""})
    rows = map(json.loads, make_suite(tmp_path / "tasks.jsonl", 6, 2, 1).read_text().splitlines())
    suite = write_rows(tmp_path / "tasks.jsonl", [row | {"must_pass": row["input"] == "103"} for row in rows])
    optimize(agent, suite, budget=3, limit=6, first_examples=3, max_examples=6)
    examined = store.experiments.one(purpose="evaluation", split="train")
    assert (examined.complete, examined.tasks) == (True, 3)
    assert len({run.commit for run in store.experiments.find(purpose="must_pass")}) == 3
    assert {trial.answer for trial in store.trials.find(split="train")} == {"0"}


def test_retrieval_is_refused_for_an_agent_that_does_not_declare_it(store, tmp_path, topics):
    config = '[resources]\nshots = { file = "shots.jsonl", kind = "examples" }'
    with pytest.raises(VeroError, match="retrieval = true"):
        optimize(make_agent(tmp_path / "a", "", config, {"shots.jsonl": ""}), topics, 1, examples="retrieved")
    assert store.campaigns.count() == 0


def test_bank_keeps_within_its_limits():
    examples = [Example(id=str(n), input="é" * (4000 if n == 0 else 1000), output="x") for n in range(2000)]
    bank = bank_of(examples, most=2000, longest=3000)
    assert bank[0].id == "1"
    assert BANK_BYTES - 2100 < sum(len(example.line(True)) + 1 for example in bank) <= BANK_BYTES
    assert len(bank_of(examples, most=7, longest=3000)) == 7


def test_audit_tells_held_out_tasks_from_train_examples_that_contain_them():
    def tasks(split, ending):
        texts = [f"how do I find my {topic}{ending}" for topic in TOPICS]
        return [Task(id=text, split=split, instruction=text, targets=("x",), digest="") for text in texts]

    train, test = tasks("train", " from abroad"), tasks("test", "")
    held_out = HeldOutTasks(test, train)
    assert not held_out.are_in("\n".join(task.instruction for task in train))
    assert held_out.are_in("\n".join(task.instruction for task in train + test))


def test_both_built_in_agents_read_examples_alike():
    assert len({(SHIPPED / name / "examples.py").read_text() for name in ("minimal", "retrieval")}) == 1
