"""Several optimizers in one campaign: shares, rounds, combining, crashes and the record of who did what."""

import json
import shlex
from pathlib import Path

import pytest

import vero
from tests.campaigns import RIGHT, WRONG
from tests.support import commit_all, make_agent, make_suite
from tools.provider import Say
from vero.analysis.provenance import campaign_command
from vero.api.reports import report
from vero.drivers.protocol import Assignment
from vero.drivers.registry import DRIVERS, load_optimizers, members_of
from vero.system.config import toml_value
from vero.system.errors import Refusal, VeroError
from vero.toolsets.experiment_runner import evaluate_and_wait

BY_REMAINDER = "n = int(input())\nprint(n * int(open(f'factor{n % 3}').read()))\n"
FACTORS = {f"factor{remainder}": "1" for remainder in range(3)}


class Scripted:
    """In each round it writes the files of one step, and evaluates them. It then asks for more than its share."""

    isolated = True

    def __init__(self, optimizer):
        self.options = optimizer.options

    async def check(self, store, plan):
        pass

    async def run(self, assignment: Assignment):
        if self.options.get("crash") and not Path(self.options["crash"]).exists():
            raise ZeroDivisionError("a bug in the driver")
        number = assignment.store.campaigns.get(assignment.campaign.id).team.round
        for name, text in self.options["steps"][number - 1].items():
            (assignment.worktree / name).write_text(text)
        await evaluate_and_wait(assignment.toolbox, split=self.options.get("split", "validation"))
        budget = (await assignment.toolbox.call("ExperimentRunner_budget"))["evaluations"]
        if budget["used"] == budget["limit"]:
            with pytest.raises(Refusal, match=r"share|budget"):
                await evaluate_and_wait(assignment.toolbox, split="train", task_ids=["train-100"])


@pytest.fixture
def team(tmp_path, monkeypatch, home):
    real = type(DRIVERS).load
    monkeypatch.setattr(
        type(DRIVERS), "load", lambda self, name: Scripted if name == "scripted" else real(self, name)
    )
    agent = make_agent(tmp_path / "agent", BY_REMAINDER, files=FACTORS)
    suite = make_suite(tmp_path / "tasks.jsonl", 3, 3, 3)

    def optimize(budget, **members):
        for name, options in members.items():
            lines = [f"{key} = {toml_value(value)}" for key, value in options.items()]
            (tmp_path / f"{name}.toml").write_text("\n".join(['driver = "scripted"', "[options]", *lines]))
        files = [tmp_path / f"{name}.toml" for name in members]
        return vero.optimize(agent, suite, files, budget=budget, holdout="winner")

    return optimize


def test_a_later_round_continues_from_two_combined_fixes(team, store):
    verdict = team(
        5,
        ann={"steps": [{"factor0": "2"}, {"factor2": "2"}]},
        bob={"steps": [{"factor1": "2"}, {"factor2": "3"}]},
    )
    rows = {row.commit: row for row in verdict.commits}
    combined = rows[verdict.winner.parent]
    assert (verdict.winner.optimizer, verdict.winner.round, verdict.lift) == ("ann", 2, 1)
    assert combined.optimizer is None and {rows[each].optimizer for each in combined.parents} == {
        "ann",
        "bob",
    }
    assert [(each.name, each.state, each.commits, each.evaluations) for each in verdict.optimizers] == [
        ("ann", "done", 2, 2),
        ("bob", "done", 2, 2),
    ]
    assert (verdict.budget["evaluations"].used, verdict.rounds, verdict.optimizer) == (5, 2, "ann + bob")
    assert [Path(each.worktree, "factor2").read_text() for each in verdict.optimizers] == ["2", "3"]
    assert str(store.home.root) not in json.dumps(
        [m.model_dump(exclude={"optimizer"}) for m in store.campaigns.get("c1").team.members]
    )
    markdown = report("c1").render("md")
    assert "| ann | done | 2 | 2 |" in markdown and "| vero | Combine" in markdown


def test_a_crash_leaves_the_others_its_share_and_is_recorded(team, tmp_path):
    verdict = team(
        4,
        ann={"steps": [{"factor0": "2"}, {"factor1": "2"}, {"factor2": "2"}], "split": "train"},
        bob={"steps": [], "crash": str(tmp_path / "fixed")},
    )
    ann, bob = verdict.optimizers
    assert (bob.state, bob.evaluations) == ("failed", 0) and "a bug in the driver" in bob.reason
    # vero spent one, to validate the commit that ann had run only on train.
    assert (ann.evaluations, verdict.budget["evaluations"].used, verdict.lift) == (3, 4, 1)


def test_if_all_crash_the_campaign_stays_open_and_resumes(team, tmp_path):
    broken = {"crash": str(tmp_path / "fixed"), "steps": [{"factor0": "2"}, {}]}
    with pytest.raises(VeroError, match=r"(?s)Every optimizer failed.*ann.*bob.*campaign resume c1"):
        team(2, ann=broken, bob=broken)
    assert [each.state for each in vero.verdict("c1").optimizers] == ["failed", "failed"]
    (tmp_path / "fixed").touch()
    verdict = vero.resume_campaign("c1")
    assert verdict.budget["evaluations"].used == 1, "both made the same files, which are charged once"
    assert verdict.winner.validation == pytest.approx(1 / 3)


def test_two_of_the_users_own_share_the_budget_and_each_others_work(tmp_path, home):
    agent = make_agent(tmp_path / "agent", BY_REMAINDER, files=FACTORS)
    opened = vero.start(
        agent, make_suite(tmp_path / "tasks.jsonl", 3, 3, 3), budget=3, parallel=2, holdout="winner"
    )
    one, two = opened.optimizers

    def call(who, tool, **arguments):
        return vero.api.campaigns.call_tool("c1", tool, json.dumps(arguments), as_=who.name)

    with pytest.raises(VeroError, match="Give --as one of optimizer-1, optimizer-2"):
        vero.evaluate(opened)
    call(one, "FileEditor_write", path="factor0", text="2")
    first = vero.evaluate(opened, "train", as_=one.name)
    assert Path(two.worktree, "factor0").read_text() == "1"
    with pytest.raises(Refusal, match="not a path inside"):
        call(two, "FileEditor_write", path=f"{one.worktree}/factor0", text="9")
    Path(two.worktree, "factor1").write_text("2")
    second = vero.evaluate(opened, "train", as_=two.name)
    call(one, "Team_status", idea="Fix the odd numbers")
    status = call(two, "Team_status")
    assert status["trying"] == {"optimizer-1": "Fix the odd numbers"}
    assert [row["by"] for row in status["commits"][:2]] == [two.name, one.name]
    assert {status["best"], *status["worth_combining"]} == {first.commit[:10], second.commit[:10]}
    assert call(two, "ExperimentViewer_trials", experiment=first.id)["total"] == 3
    call(two, "Team_continue_from", commit=second.commit, combine_with=first.commit)
    with pytest.raises(Refusal, match="Your share of the evaluations is used"):
        vero.evaluate(opened, as_=two.name)
    call(one, "ExperimentRunner_submit", commit=first.commit)
    call(one, "Share_give_up")
    told = vero.api.campaigns.instructions(opened, None, None, two.name)
    assert (
        "You have 1 evaluations" in told and "vero tool c1 --as optimizer-2" in told and two.worktree in told
    )
    both = vero.evaluate(opened, as_=two.name)
    verdict = vero.finish(opened)
    assert (verdict.winner.commit, verdict.winner.parents) == (both.commit, [second.commit, first.commit])
    assert [each.evaluations for each in verdict.optimizers] == [1, 2]


def test_each_option_goes_to_the_optimizers_that_have_it():
    options = {
        "template": "minimal",
        "max_steps": 5,
        "gepa.max_steps": 9,
        "max_examples": 4,
        "vero_default.model": "openai/b",
    }
    search, gepa, coder = members_of(load_optimizers(["search", "gepa", "vero-default"], "openai/a", options))
    assert (search.options["max_examples"], gepa.options["max_steps"], coder.options["max_steps"]) == (
        4,
        9,
        5,
    )
    assert ("template" in search.options, "template" in gepa.options, coder.options["template"]) == (
        False,
        False,
        "minimal",
    )
    assert (gepa.model, coder.model) == ("openai/a", "openai/b")
    for key in ("template", "codex.model"):
        with pytest.raises(VeroError, match=f"None of search, gepa has the option '{key}'"):
            load_optimizers(["search", "gepa"], None, {key: "x"})


def test_the_reproduce_command_and_vero_toml_give_the_same_team(tmp_path, vero, store):
    make_agent(
        tmp_path / "agent",
        WRONG,
        '[resources]\nshots = { file = "shots.jsonl", kind = "examples" }',
        {"shots.jsonl": ""},
    )
    commit_all(tmp_path / "agent")
    make_suite(tmp_path / "tasks.jsonl", 3, 1, 1)
    (store.home.defaults).write_text('optimizer = ["search", "command"]\nparallel = 2\n')
    common = [
        "--agent",
        "agent",
        "--suite",
        "tasks.jsonl",
        "--optimizer-command",
        f"echo '{RIGHT.strip()}' > agent.py",
    ]
    assert (
        "these are 4, with --budget 3"
        in vero("optimize", *common, "--budget", 3, "--dry-run", expect=1).stderr
    )
    shown = vero(
        "optimize", *common, "--budget", 4, "--holdout", "winner", "--optimizer-option", "first_examples=1"
    ).stdout
    assert "command-2" in shown and "search-1" in shown
    campaign = store.campaigns.get("c1")
    assert len({member.head for member in campaign.team.members}) == 3, (
        "the two searches try different examples"
    )
    store.home.defaults.unlink()
    dry = vero(*shlex.split(campaign_command(campaign))[1:], "--dry-run").stdout
    assert "search-1, search-2, command-1, command-2 share the budget" in " ".join(dry.split())


def test_a_coding_agent_and_gepa_build_on_each_others_commits(tmp_path, provider, store):
    """The agent needs the prompt from gepa for odd numbers, and the coding agent's code for multiples of four."""
    code = "n = int(input())\nfixed = 'double' in open('prompt.md').read() and n % 2\nprint(2 * n if fixed else n)\n"
    resources = '[resources]\nprompt = { file = "prompt.md" }'
    agent = make_agent(tmp_path / "agent", code, resources, {"prompt.md": "echo"})
    briefs = []

    def model(request):
        if "tools" not in request:
            return "```\ndouble\n```"
        if len(request["messages"]) > 2:
            return "Done."
        briefs.append(request["messages"][0]["content"])
        edit = {"path": "agent.py", "text": code.replace("if fixed", "if fixed or n % 4 == 0")}
        return Say(
            tool_calls=[
                ("FileEditor_write", edit),
                ("Notes_add", {"text": "Multiples of four are fixed"}),
                ("ExperimentRunner_run", {"split": "validation", "wait_seconds": 600}),
            ]
        )

    provider.reply = model
    suite = make_suite(tmp_path / "tasks.jsonl", 4, 4, 4)
    options = {
        "optimizer_model": "openai/optimizer",
        "optimizer_price": "1,2",
        "max_cost": 5,
        "holdout": "winner",
    }
    verdict = vero.optimize(agent, suite, ["vero-default", "gepa"], budget=6, **options)
    assert verdict.lift == 0.75 and len(verdict.winner.parents) == 2
    assert [each.state for each in verdict.optimizers] == ["done", "done"]
    assert "You have 1 evaluations" in briefs[0] and "Multiples of four" not in briefs[0]
    assert f"starts from {verdict.winner.commit[:10]}" in briefs[1] and "Multiples of four" in briefs[1]
    assert "by gepa in prompt.md" in briefs[1]
    spent = [each.optimizer_cost_usd for each in verdict.optimizers]
    assert all(spent) and sum(spent) == pytest.approx(verdict.optimizer_cost_usd)
    assert Path(verdict.optimizers[1].worktree, "agent.py").read_text() != code, "gepa keeps the other's code"
