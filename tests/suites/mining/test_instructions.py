"""Where a mined task's instruction comes from, and when it is flagged."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.suites.mining.support import only_task
from tools.provider import last_text
from vero.records.mining import MiningSettings
from vero.suites.mining.instruction import flags_of, from_history
from vero.suites.mining.issues import Issues
from vero.suites.mining.separation import separate
from vero.suites.registry import load_suite
from vero.system.errors import VeroError
from vero.versioning.history import History

BEFORE = "def total(prices):\n    return sum(prices)\n"
PLAIN = "The total is wrong when a price is missing"


def last_change(project):
    history = History(project.folder)
    revision = history.revision("HEAD")
    return revision, separate(history, revision, MiningSettings())


@pytest.mark.parametrize(
    ("code", "test", "instruction", "flags"),
    [
        ("def total(prices):\n    return sum(filter(None, prices))", "total([None])", PLAIN, {}),
        (
            "def total(prices):\n    return sum(filter(None, prices))",
            "total([None])",
            f"{PLAIN}. Use `return sum(filter(None, prices))`.",
            {"reveals_fix": "quotes the fix"},
        ),
        (BEFORE + "def net_total(prices): ...", "net_total([])", PLAIN, {"unstated_name": "net_total"}),
        (BEFORE + "def net_total(prices): ...", "net_total([])", f"{PLAIN}: add net_total", {}),
        (BEFORE + "def _helper(prices): ...", "total([])", PLAIN, {}),
        (BEFORE + "MOST = 3", "MOST = 4; total([MOST])", PLAIN, {}),
        ("def total(prices, start=0): ...", "total([], 1)", PLAIN, {"unstated_name": "start of total"}),
        (
            "def total(prices):\n    raise ValueError('A price is absent here')",
            "raises(ValueError, match='price is absent')",
            PLAIN,
            {"unstated_name": "'price is absent'"},
        ),
        ("def total(prices, sum=0): ...", "total([], sum)", PLAIN, {"unstated_name": "sum of total"}),
        ("def total(prices): ...", "total([])", "Fix #12", {"too_short": "fewer than 5"}),
    ],
)
def test_an_instruction_that_is_unfair_or_too_revealing_is_flagged(project, code, test, instruction, flags):
    project.commit("Add totals", {"shop.py": BEFORE})
    project.commit("Change them", {"shop.py": code, "tests/test_shop.py": test})
    found = flags_of(instruction, last_change(project)[1])
    assert found.keys() == flags.keys()
    assert all(part in found[code] for code, part in flags.items())


def test_the_instruction_is_the_messages_and_the_changelog_without_boilerplate(project):
    project.git("switch", "-qc", "topic")
    project.fix("double", "Doubling is off\n\nIt adds instead.\n\nSigned-off-by: A <a@example.invalid>")
    project.commit("Doubling is off (#7)", {"CHANGELOG.md": "- double(5) is now 10"})
    project.git("switch", "-q", "main")
    project.merge("topic", "Merge pull request #7 from someone/topic\n\nDoubling is off")
    assert (
        from_history(*last_change(project))
        == "Doubling is off (#7)\n\nIt adds instead.\n\n- double(5) is now 10"
    )


def test_a_flagged_task_is_named_in_the_suites_warnings_or_dropped(project):
    project.fix("double", "Fix")
    assert project.mine(drop_flagged=True).dropped == {"flagged": 1}
    result = project.mine()
    assert result.flagged == 1
    assert "flagged" in load_suite(str(result.folder)).warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_linked_issue_comes_from_an_exported_file(project, tmp_path, encoding):
    project.fix("double", "Multiply\n\nFixes #4. See #5.")
    rows = [{"number": n, "title": f"Café {n}", "body": "<!-- Describe it -->\r\nIt is off."} for n in (4, 5)]
    (tmp_path / "issues.json").write_text(json.dumps(rows, ensure_ascii=False), encoding)
    assert (
        Issues(str(tmp_path / "issues.json"), None).closed_by(last_change(project)[0])
        == "# Café 4\n\nIt is off."
    )


def test_a_linked_issue_comes_from_github_and_a_refusal_loses_nothing(project, monkeypatch):
    class GitHub(BaseHTTPRequestHandler):
        def do_GET(self):
            issues = {
                "/repos/shop/calc/issues/4": {"title": "double(5) should be 10", "body": None},
                "/repos/shop/calc/issues/5": {"title": "Multiply by two", "pull_request": {}},
            }
            allowed = self.headers["Authorization"] == "Bearer made-up"
            self.send_response(403 if not allowed else 200 if self.path in issues else 404)
            self.end_headers()
            self.wfile.write(json.dumps(issues.get(self.path, {})).encode())

    project.git("remote", "add", "origin", "git@example.invalid:shop/calc.git")
    project.fix("double", "Multiply. Fixes #4, closes #5, fixes #6")
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("GITHUB_TOKEN", raising=False)
        with pytest.raises(VeroError, match="GITHUB_TOKEN"):
            project.mine(issues="github")
        monkeypatch.setenv("GITHUB_TOKEN", "made-up")
        folder, metadata = only_task(project.mine(issues="github"))
        server.shutdown()
    assert (folder / "issue.md").read_text().strip() == "# double(5) should be 10"
    assert metadata["vero_mined"]["instruction"] == "issue"


def test_a_model_writes_the_instruction_under_a_cap_and_is_checked_too(project, provider):
    project.fix("double", "Merge commit from fork")
    provider.script = ["Doubling five is off. Write double() { echo $(($1 * 2)); } instead."]
    model = {"model": "openai/writer", "price": "1,2"}
    with pytest.raises(VeroError, match="max-cost"):
        project.mine(**model, max_cost=1e-9)
    assert not provider.requests
    result = project.mine(**model, max_cost=1)
    folder, metadata = only_task(result)
    assert (folder / "issue.md").read_text().startswith("Doubling five is off.")
    assert list(metadata["vero_mined"]["flags"]) == ["reveals_fix"]
    assert "+check double" in last_text(provider.requests[0])
    assert 0 < result.cost_usd < 0.01
