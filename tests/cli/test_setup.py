from tests.campaigns import RIGHT
from tests.support import commit_all, git, make_agent, make_suite, write_files
from vero import api
from vero.records.progress import Progress

HERE = {"VERO_HOME": ""}


def test_init_scaffolds_a_project_that_runs_and_overwrites_nothing(vero, tmp_path):
    vero("init", env=HERE)
    commit_all(tmp_path)
    result = vero("run", "--model", "mock/synthetic", "--limit", 2, "--json", env=HERE).json
    assert (result["status"], result["faults"], result["synthetic"]) == ("complete", {}, True)
    assert git(tmp_path, "status", "--porcelain") == ""
    (tmp_path / "agent" / "agent.py").write_text("mine")
    assert vero("init", "--json", env=HERE).json["created"] == []
    assert (tmp_path / "agent" / "agent.py").read_text() == "mine"


def test_init_adopts_an_agent_and_a_data_file(vero, tmp_path):
    write_files(tmp_path / "bot", {"main.py": RIGHT})
    vero("init", "--agent", "bot", "--suite", make_suite(tmp_path / "tasks.jsonl", 1, 1, 1), env=HERE)
    assert vero("run", "--json", env=HERE).json["score"] == 1


def test_a_database_that_git_does_not_ignore_is_mentioned_once_and_no_file_is_edited(tmp_path):
    agent, suite = make_agent(tmp_path / "agent", RIGHT), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)
    commit_all(write_files(tmp_path, {".gitignore": "/quiet/experiments.db*"}))
    said = []

    class Listener(Progress):
        def say(self, text):
            said.append(text)

    for home in (tmp_path / "quiet", tmp_path, tmp_path):
        api.run(agent, suite, home=home, progress=Listener())
    assert sum("experiments.db* to your .gitignore" in line for line in said) == 1
    assert git(tmp_path, "status", "--porcelain") == "?? experiments.db"


def test_doctor_names_a_missing_key_and_exits_as_a_provider_failure(vero, tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}
    report = vero("doctor", "--model", "openai/gpt-4o", "--json", expect=2, env=env).json
    checks = {check["name"]: check for check in report["checks"]}
    assert [checks[name]["status"] for name in ("sandbox", "docker", "model")] == [
        "ok",
        "optional",
        "missing",
    ]
    assert "OPENAI_API_KEY" in checks["model"]["detail"]
