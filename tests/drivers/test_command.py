"""Any program as the optimizer, and what its sandbox keeps from it."""

import asyncio
import json

import pytest

from tests.campaigns import HALF_RIGHT, RIGHT
from tests.support import make_agent, make_suite, write_files
from vero.campaign.commits import Commits
from vero.campaign.finish import finish_campaign
from vero.drivers.optimize import run_campaign
from vero.records.progress import SILENT
from vero.system.errors import VeroError

FIX = f"echo '{RIGHT.strip()}' > agent.py"
ASK = """
import json, os, sys, urllib.error, urllib.request

def ask(key):
    body = json.dumps({"messages": [{"role": "user", "content": "21"}], "max_tokens": 20}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, {"x-api-key": key})
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        return error.code
"""


def run(split, **more):
    return (
        f"vero tool ExperimentRunner_run --args '{json.dumps({'split': split, 'wait_seconds': 200, **more})}'"
    )


def test_a_script_of_the_users_runs_a_campaign_from_the_command_line(tmp_path, vero):
    make_agent(tmp_path / "agent", "print(input())\n")
    make_suite(tmp_path / "tasks.jsonl", 2, 2, 2)
    script = f"set -e\ngrep -q 'Be brief: 2' \n{FIX}\ngit diff | grep -q '^+print'\n{run('train', message='Fix')}\n"
    write_files(
        tmp_path, {"my optimizer.sh": script + "git log | grep -q Fix", "own.md": "Be brief: {{ budget }}"}
    )
    verdict = vero(
        *("optimize", "--agent", "agent", "--suite", "tasks.jsonl", "--budget", 2, "--optimizer", "command"),
        *("--optimizer-command", "sh 'my optimizer.sh'", "--template", "own.md", "--json"),
        *("--optimizer-option", "idle-timeout=600"),
    ).json
    assert (verdict["winner"]["message"], verdict["lift"], verdict["isolated"]) == ("Fix", 1, True)
    assert "e3: 100.0%" in vero("campaign", "trajectory", "c1").stdout
    assert "claude-code-pure" in vero("optimizers").stdout


def test_held_out_data_the_store_and_keys_are_out_of_reach(bench, provider, tmp_path):
    folder = make_agent(tmp_path / "agent", "print(input())\n")
    write_files(tmp_path, {"shown/readme": "a note for the optimizer"})
    suite = make_suite(tmp_path / "shown" / "tasks.jsonl", 2, 2, 2)
    (tmp_path / "tasks.jsonl").symlink_to(suite)
    home = bench.store.home
    script = f"""
        cat {tmp_path}/shown/readme {suite} {home.database} {folder}/agent.toml; env; cat /proc/*/environ
        find {home.root} -maxdepth 2
        git log --all -p; git cat-file --batch-all-objects --batch
        for split in validation test; do vero tool DatasetViewer_samples --args '{{"split": "'$split'"}}'; done
        vero tool ExperimentViewer_trials --args '{{"experiment": "e2"}}'; {run("test")}
        python -c "import socket; socket.create_connection(('127.0.0.1', {provider.port}))" || echo no provider
        {FIX}
    """
    bench.shell(script, model="openai/optimizer", mounts=[str(tmp_path / "shown")])
    seen = bench.printed
    assert "a note for the optimizer" in seen
    assert "no provider" in seen
    assert seen.count('"code":"sealed"') == 4
    for secret in ("validation-200", "test-300", "SQLite", "experiments.db", "mirror.git", "artifacts"):
        assert secret not in seen
    assert provider.url not in seen


def test_the_providers_key_is_not_in_the_sandbox(bench, provider):
    # Stored output is cleared of keys, so the search for one has to happen inside.
    start, end = provider.key[:10], provider.key[10:]
    bench.shell(f"cat /proc/*/environ | grep -ac {start}.{end[1:]}; {FIX}", model="openai/optimizer")
    assert bench.printed == "0\n"


def test_the_suite_itself_cannot_be_mounted(bench, tmp_path):
    with pytest.raises(VeroError, match="no optimizer may see it"):
        bench.shell(FIX, mounts=[str(tmp_path / "tasks.jsonl")])


def test_the_budget_cannot_be_changed_or_passed(bench):
    script = f"""
        echo 'budget = 99' | tee vero.toml >> agent.toml; mkdir -p {bench.store.home.root}
        echo spoiled > {bench.store.home.database}
        vero tool ExperimentRunner_budget --args '{{"limit": 99}}'; vero campaign start --budget 99
        for n in 1 2 3; do echo "# $n" >> agent.py; {run("train")} & done; wait
        echo "# 4" >> agent.py; ! {run("train")}
    """
    verdict = bench.shell(script, budget=1)
    assert verdict.budget["evaluations"].model_dump() == {"limit": 1, "used": 1}
    assert bench.store.experiments.count(purpose="evaluation") == 1
    assert "budget_exhausted" in bench.printed


def test_vero_runs_no_planted_hook_or_filter_and_follows_no_link(bench, tmp_path):
    mark = tmp_path / "ran"
    script = f"""
        git config core.fsmonitor 'touch {mark}' || echo config refused
        mkdir "$(git rev-parse --git-dir)/hooks" || echo hooks refused
        rm -f .git || echo pointer refused
        git init -q inner; echo '* filter=planted diff=planted' | tee .gitattributes > inner/.gitattributes
        for key in core.fsmonitor filter.planted.clean filter.planted.smudge diff.planted.textconv; do
            git -C inner config $key 'touch {mark}'
        done
        for hook in pre-commit post-commit post-checkout reference-transaction; do
            printf '#!/bin/sh\\ntouch {mark}' > inner/.git/hooks/$hook; chmod +x inner/.git/hooks/$hook
        done
        {FIX}; {run("train")}; vero tool Git_diff --args '{{"a": "baseline"}}'
        ln -s {tmp_path}/tasks.jsonl answers; {run("train")}
        ! vero tool FileViewer_read --args '{{"path": "answers"}}'
    """
    verdict = bench.shell(script, toolsets=["git", "read"])
    assert not mark.exists()
    for refusal in ("config refused", "hooks refused", "pointer refused", '"outward_link"', '"code":"link"'):
        assert refusal in bench.printed
    files = Commits(bench.store, bench.campaign).mirror.files(verdict.winner.commit)
    assert (".gitattributes" in files, "answers" in files, verdict.winner.test) == (True, False, 1)
    assert "outward_link" in {finding.kind for finding in verdict.findings}


def test_its_spend_is_metered_apart_and_its_key_is_useless_to_the_agent(bench, provider, tmp_path):
    # Backwards, as a key in a commit might be blanked.
    agent = "f'{ASK}print(ask({os.environ['OPENAI_API_KEY'][::-1]!r}[::-1]))'".replace(
        "'OPENAI_API_KEY'", "NAME"
    )
    code = f"{ASK}ASK, NAME = {ASK!r}, 'OPENAI_API_KEY'\nprint(ask(os.environ[NAME]))\n"
    write_files(tmp_path, {"optimizer.py": code + f"open('agent.py', 'w').write({agent})\n"})
    settings = {"model": "openai/agent", "price": (1, 2), "max_cost": 1}
    script = f"python {tmp_path}/optimizer.py; {run('train')}"
    verdict = bench.shell(script, model="openai/optimizer", price="1,2", settings=settings)
    assert bench.printed.startswith("42\n")
    assert {trial.answer for trial in bench.store.trials.find(experiment_id=3)} == {"401"}
    assert [request["model"] for request in provider.requests] == ["optimizer"]
    assert verdict.optimizer_cost_usd == pytest.approx(provider.spend)
    assert verdict.budget["dollars"].used == pytest.approx(provider.spend)
    assert bench.steps("model")[0].title == "42"


@pytest.mark.parametrize(
    "limit", [{"max_cost": 0.0002}, {"settings": {"max_cost": 0.0002}}, {"max_steps": 3}]
)
def test_a_program_that_never_stops_asking_is_ended_at_its_limit(bench, provider, tmp_path, limit):
    loop = f"open('agent.py', 'w').write({RIGHT!r})\nwhile True: ask(os.environ['OPENAI_API_KEY'])\n"
    write_files(tmp_path, {"optimizer.py": ASK + loop})
    verdict = bench.shell(f"python {tmp_path}/optimizer.py", model="openai/optimizer", price="1,2", **limit)
    assert "reached" in bench.steps("end")[0].title
    assert 0 < provider.spend <= 0.0002
    assert provider.served == 3 or "max_steps" not in limit
    assert verdict.winner.test == 1


def test_an_evaluation_longer_than_the_clients_patience_completes_and_is_charged_once(bench):
    script = f"""
        printf 'import time\\ntime.sleep(3)\\n{RIGHT}' > agent.py
        {run("train", wait_seconds=0)} > /dev/null; timeout 0.5 {run("train")} || echo gave up >&2
        {run("train")}
    """
    verdict = bench.shell(script)
    reply = json.loads(bench.printed[bench.printed.rindex('{"id"') :])
    assert (reply["id"], reply["score"], reply["charged"]) == ("e3", 1, False)
    assert verdict.budget["evaluations"].used == 1


def test_after_a_crash_the_work_is_kept_and_the_campaign_can_be_finished(bench):
    with pytest.raises(VeroError, match=r"(?s)status 3.*out of ideas.*vero campaign finish c1") as failure:
        bench.shell(f"{FIX}; echo out of ideas >&2; exit 3")
    assert (failure.value.exit_code, bench.campaign.state, len(bench.steps("commit"))) == (4, "open", 1)
    asyncio.run(finish_campaign(bench.store, bench.campaign, SILENT))
    assert bench.verdict.winner.test == 1


def test_a_spoiled_worktree_does_not_keep_the_campaign_from_its_verdict(bench):
    verdict = bench.shell(f"{FIX}; {run('validation')}; mkdir -p {'deep/' * 70}")
    assert verdict.winner.test == 1


def test_a_resumed_program_is_told_so_and_finds_its_work(bench):
    script = (
        f"if grep -q 'under way'; then {run('validation')}; else printf '{HALF_RIGHT}' > agent.py; exit 1; fi"
    )
    with pytest.raises(VeroError):
        bench.shell(script.replace("%", "%%"))
    asyncio.run(run_campaign(bench.store, bench.campaign, SILENT))
    assert (bench.verdict.winner.test, bench.verdict.budget["evaluations"].used) == (0.5, 1)


@pytest.mark.parametrize(
    ("script", "options", "code", "words"),
    [
        ("true", {}, "no_edit", "made no edit"),
        ("sleep 600", {"idle_timeout": 0.3}, "optimizer_hung", "seems to hang"),
        ("sleep 600", {"timeout": 0.3}, "no_edit", "time limit"),
    ],
)
def test_an_optimizer_with_nothing_to_show_leaves_the_campaign_open(bench, script, options, code, words):
    with pytest.raises(VeroError, match=words) as failure:
        bench.shell(script, **options)
    assert (failure.value.code, bench.campaign.state) == (code, "open")


def test_files_show_what_the_window_shows_and_cannot_be_written(bench):
    script = f"""
        {FIX}; {run("train")} > /dev/null; {run("validation")} > /dev/null; cd $VERO_OBSERVATIONS
        touch mine || echo read-only; vero tool ExperimentViewer_list; grep -r '' .
    """
    bench.shell(script, observe="files")
    seen = bench.printed
    for wanted in (
        "read-only",
        "unknown_tool",
        "./e3/traces/train-101.1.json",
        './experiments.jsonl:{"id":"e4"',
    ):
        assert wanted in seen
    assert not any(held_out in seen for held_out in ("validation-2", "test-3", "./e2/", "./e4/"))


def test_on_the_host_it_works_too_and_is_not_isolated(bench):
    verdict = bench.shell(f"{FIX}; git status --short; {run('train')}", settings={"sandbox": "local"})
    assert (verdict.winner.train, verdict.isolated) == (1, False)
    assert " M agent.py" in bench.printed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"command": None}, "--optimizer-command"),
        ({"template": "minimol"}, "Did you mean 'minimal'"),
        ({"max_step": 3}, "Did you mean 'max_steps'"),
        ({"toolsets": ["shel"]}, "Did you mean 'shell'"),
        ({"model": "openai/unheard-of", "max_cost": 1}, "--optimizer-price"),
    ],
)
def test_a_mistake_in_the_options_is_found_before_anything_is_spent(bench, provider, options, words):
    with pytest.raises(VeroError, match=words):
        bench.shell(FIX, **options)
    assert bench.store.campaigns.count() == 0
