import os
import re

import pytest

import vero
from tests.campaigns import RIGHT, WRONG, start_campaign
from tests.support import commit_all, make_agent, make_suite
from tests.web.reading import plain
from tests.web.writing import TOKEN, post, until
from vero.cli.forms import flags_of

pytestmark = pytest.mark.xdist_group("web")

FILES = {"agent": "agent", "suite": "tasks.jsonl"}


@pytest.fixture
def project(store):
    """The home holds an agent in git and a suite. The server's own folder is elsewhere."""
    commit_all(make_agent(store.home.root / "agent", RIGHT))
    make_suite(store.home.root / "tasks.jsonl", 2, 2, 2)
    return store.home.root


@pytest.mark.parametrize(
    ("kind", "command"), [("experiment", "run"), ("campaign", "optimize"), ("check", "check")]
)
def test_a_form_has_its_commands_flags_with_the_defaults_of_the_file_and_needs_the_token(
    read, project, kind, command
):
    (project / "vero.toml").write_text(
        'agent = "agent"\nsuite = "tasks.jsonl"\nrepeat = 3\nbudget = 2\noptimizer = "command"\nbase = "main"\n'
        'optimizer-command = "true"\noptimizer-max-steps = 7\nallow-host = ["a.invalid", "b.invalid"]\n'
    )
    page = read.http.get(f"/start/{kind}", headers=TOKEN).text
    assert set(re.findall(r'id="field-(\w+)" name', page)) == {flag.name for flag in flags_of(command)}
    assert re.search(r'name="repeat"[^>]* value="3"', page) and ">a.invalid\nb.invalid<" in page
    estimate = post(read, f"/start/{kind}/estimate").json()["estimate"]
    assert estimate["trials"] == {"experiment": 18, "campaign": 42, "check": 36}[kind]
    assert read.data("/experiments")["experiments"] == []

    assert "needs the token" in read.text(f"/start/{kind}") and "tasks.jsonl" not in read.page(
        f"/start/{kind}"
    )
    for path in (f"/api/start/{kind}", f"/api/start/{kind}/estimate"):
        assert read.http.post(path, headers={"Authorization": "Bearer wrong"}).status_code == 401


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("experiment", {"agent": "", "repeat": "0", "limit": "1.5", "max_time": "soon"}, None),
        (
            "campaign/estimate",
            {"optimizer": "", "budget": "", "suite": " ", "margin": "3", "limits": "x"},
            None,
        ),
        ("experiment/estimate", {"agent": "nowhere"}, {"agent": "nowhere"}),
        ("experiment/estimate", {"suite": "x" * 5000 + ".csv"}, {"suite": ""}),
        ("experiment/estimate", {"suite": "lost.csv"}, {"suite": "lost.csv"}),
        ("experiment/estimate", {"model": "openai/m", "max_cost": "1"}, {"price": "--price"}),
        ("experiment", {"model": "openai/m"}, {"model": "OPENAI_API_KEY"}),
        ("campaign/estimate", {"optimizer": "serach", "budget": "2"}, {"optimizer": "search"}),
        ("check/estimate", {"base": "nope"}, {"base": "nope"}),
    ],
)
def test_each_error_is_tied_to_its_field_and_nothing_starts(read, project, store, path, body, expected):
    reply = post(read, f"/start/{path}", **FILES | body)
    fields, expected = reply.json()["error"].get("fields"), expected or dict.fromkeys(body, "")
    assert fields and fields.keys() == expected.keys(), reply.text
    assert all(words in fields[name] for name, words in expected.items())
    assert store.experiments.count() == 0


def test_an_estimate_says_what_its_pilot_cost_and_the_same_form_then_starts(read, project, store):
    form = FILES | {"pilot": "1", "limit": "1"}
    html = post(read, "/start/experiment/estimate", **form).json()["html"]
    assert re.search(r"Its pilot, e1 ?, cost \$0\.00", plain(html)), html
    reply = post(read, "/start/experiment", **form)
    assert reply.json().get("id") == "e2", reply.text
    until(lambda: store.experiments.get("e2").complete)


def test_a_check_runs_detached_and_its_page_obeys_a_later_campaign(read, project, store):
    (project / "agent" / "agent.py").write_text(WRONG)
    started = post(read, "/start/check", **FILES, base="main").json()
    assert started["location"] == "/checks/k1"
    until(lambda: read.data("/checks/k1")["check"]["status"] != "running")
    page = read.text("/checks/k1")
    assert "The check did not pass" in page and "Expected 600" in page
    assert "not passed" in read.text("/checks")

    start_campaign(store, project)
    assert read.data("/checks/k1")["check"]["status"] == "sealed"
    assert "test-300" not in read.page("/checks/k1") + read.page("/api/checks/k1") + read.page("/api/checks")
    refusal = post(read, "/start/experiment", **FILES).json()["error"]
    assert (refusal["code"], list(refusal["fields"])) == ("sealed", ["split"])
    vero.abandon("c1")
    vero.delete("e1")
    assert read.data("/checks")["checks"] == []


@pytest.mark.skipif(not os.environ.get("VERO_TEST_EVERY"), reason="slow; set VERO_TEST_EVERY=1")
def test_a_check_can_be_stopped(read, project):
    (project / "agent" / "agent.py").write_text("import time\ntime.sleep(280)\n")
    post(read, "/start/check", **FILES, base="main").raise_for_status()
    assert "/api/jobs/k1/stop" in read.http.get("/checks/k1", headers=TOKEN).text
    assert post(read, "/jobs/k1/stop").json() == {"stopped": ["k1"]}
    assert "stopped on request" in plain(read.page("/checks/k1"))
