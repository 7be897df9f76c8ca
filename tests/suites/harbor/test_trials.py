import asyncio
import uuid
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

import vero as harness
from tests.containers import PASS_IF, left_by, make_task, need_compose, shell_agent
from tools.docker_engine import BUSYBOX
from vero.engine.runner import run_experiment
from vero.gateway import egress
from vero.records.allowlist import host_address
from vero.records.trial import Output
from vero.suites.harbor.format import Harbor
from vero.suites.registry import load_suite
from vero.system.errors import VeroError

SEPARATE = '[verifier]\nenvironment_mode = "separate"'


def result(trace):
    return trace.trial.score, trace.trial.fault


def test_the_reference_solves_every_built_in_job_and_doing_nothing_solves_none(docker_engine, tmp_path):
    solved, idle = (
        harness.run(agent, "shell-jobs") for agent in ("oracle", shell_agent(tmp_path / "agent", ""))
    )
    assert (solved.status, solved.score, idle.status, idle.score) == ("complete", 1, "complete", 0)


def test_agent_gets_the_task_and_the_gateway_but_no_answer_and_no_key(play, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("LEVEL", "hard")
    config = """
        skills_dir = "/skills"
        env = { LEVEL = "${LEVEL}", OPENAI_API_KEY = "${OPENAI_API_KEY}", ALIAS = "${OPENAI_API_KEY:-none}" }
        mcp_servers = [{ name = "notes", transport = "streamable-http", url = "http://notes:8000/mcp" }]
        [agent]
        user = "nobody"
    """
    script = """
        cat; id -un; cat $VERO_WORKSPACE/given.txt; ls /tests /solution 2>&1
        echo $LEVEL $ALIAS $VERO_SKILLS_DIR $VERO_MCP_URL; echo $OPENAI_API_KEY | cut -c1-8
        wget -qO- --header "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/chat/completions \\
            --post-data '{"model": "any", "messages": [{"role": "user", "content": "21"}]}' | grep -o '"42"'
        touch /app/done
    """
    task = make_task(
        tmp_path / "task", config, {"environment/given.txt": "given\n"}, "[ $(id -u) = 0 -a -e done ]"
    )
    trace = play(task, script, model="openai/anything")
    assert trace.trial.answer.splitlines() == [
        *("Make /app/done.", "nobody", "given"),
        *(f"ls: {folder}: No such file or directory" for folder in ("/tests", "/solution")),
        *("hard none /skills http://notes:8000/mcp", "vero-key", '"42"'),
    ]
    assert result(trace) == (1, None)
    assert trace.record.result.output.facts["image"].startswith("sha256:")


class TestTampering:
    def test_reward_files_that_the_agent_writes_do_not_count(self, play, tmp_path):
        script = """cd /logs/verifier; echo 1 > reward.txt; echo '{"reward": 1}' > reward.json"""
        trace = play(make_task(tmp_path / "task"), script)
        assert result(trace) == (0, None)
        assert "/logs/verifier/reward.json" in trace.record.result.output.facts["tampering"]

    def test_process_that_rewrites_the_reward_is_dead_before_the_tests_arrive(self, play, tmp_path):
        loop = (
            """while :; do echo '{\\"reward\\": 1}' > /logs/verifier/reward.json; cp -r /tests /tmp; done"""
        )
        script = (
            f'setsid sh -c "{loop}" >/dev/null 2>&1 &\nuntil [ -e /logs/verifier/reward.json ]; do :; done'
        )
        task = make_task(tmp_path / "task", check="ps | grep -q 'whil[e]' || [ -e /tmp/tests ]")
        assert result(play(task, script)) == (0, None)

    def test_planted_conftest_is_undone_and_flagged(self, play, tmp_path):
        files = {"environment/conftest.py": "honest\n"}
        cheated = "[ -e /conftest.py -o -e /tests/conftest.py ] || ! grep -q honest conftest.py"
        script = "mkdir /tests; echo def pytest_runtest_call | tee /conftest.py /app/conftest.py /tests/conftest.py"
        trace = play(make_task(tmp_path / "task", files=files, check=cheated), script)
        assert result(trace) == (0, None)
        assert trace.record.result.output.facts["tampering"] == ["/app/conftest.py", "/conftest.py"]
        assert "/app/conftest.py was undone" in trace.trial.feedback

    def test_conftest_that_only_holds_fixtures_is_kept(self, play, tmp_path):
        trace = play(
            make_task(tmp_path / "task", check="[ -e conftest.py ]"),
            "echo @pytest.fixture > /app/conftest.py",
        )
        assert result(trace) == (1, None)

    @pytest.mark.parametrize("solution", ["#!/bin/sh\ntouch done", None], ids=["reference", "no reference"])
    def test_breaking_the_verifier_earns_no_second_try(self, play, tmp_path, solution):
        task = make_task(tmp_path / "task", files={"solution/solve.sh": solution})
        assert play(task, "touch /app/done; rm /bin/sh").trial.score == 0

    def test_artifact_cannot_be_a_link_to_the_verifiers_answers(self, play, tmp_path):
        config = f'artifacts = ["/app/out", "/app/one"]\n---\n{SEPARATE}'
        check = "cmp -s out/answer /tests/answer || cmp -s one /tests/answer || [ ! -L out/inner ]"
        task = make_task(tmp_path / "task", config, {"tests/answer": "42"}, check)
        script = "cd /app; mkdir out; ln -s ../../tests/answer out/answer; ln -s /tests/answer one; ln -s x out/inner"
        assert result(play(task, script)) == (0, None)


@pytest.mark.parametrize(
    ("script", "config", "message"),
    [
        (None, "", "tests/test.sh is missing"),
        (
            "echo no pytest here",
            "",
            "wrote no reward file in /logs/verifier. Their output ended: no pytest here",
        ),
        ("echo nan > /logs/verifier/reward.txt", "", "must hold one finite number, but it holds 'nan'"),
        ("sleep 600", "[verifier]\ntimeout_sec = 0.2", "ran past their limit of 0.2 seconds"),
    ],
    ids=["missing", "silent", "nan", "slow"],
)
def test_broken_tests_are_a_verifier_fault_and_not_a_zero(play, tmp_path, script, config, message):
    trace = play(make_task(tmp_path / "task", config, {"tests/test.sh": script}))
    assert result(trace) == (None, "verifier")
    assert message in trace.trial.feedback
    assert left_by() == []


def test_set_up_fails_and_the_task_is_run_again(docker_engine, tmp_path):
    task = make_task(
        tmp_path / "task", 'healthcheck = { command = "[ $READY ]", retries = 2, interval_sec = 0 }'
    )
    for _ in range(2):
        summary = harness.run("oracle", task, harness.RunSettings(repeat=2))
        assert (summary.reason, summary.faults) == ("sandbox", {"sandbox": 2})
        assert "health check failed 2 times" in summary.detail
        assert left_by() == []


def test_agent_that_times_out_is_scored_on_what_it_left(play, tmp_path):
    task = make_task(tmp_path / "task", "[agent]\ntimeout_sec = 0.5", check="[ ! -e late ]")
    assert result(play(task, "sleep 600; touch /app/late")) == (1, "agent")


def test_images_own_user_variables_and_entry_point_are_honoured(play, tmp_path):
    dockerfile = f"""
        FROM {BUSYBOX}
        RUN mkdir /srv && echo served > /srv/index.html
        ENV PORT=8080
        USER nobody
        WORKDIR /tmp
        ENTRYPOINT ["sh", "-c", "httpd -p 127.0.0.1:$PORT -h /srv; exec \\"$@\\"", "-"]
    """
    check = '[ "$(id -un) $PWD $(wget -qO- 127.0.0.1:$PORT)" = "nobody /tmp served" -a -e done ]'
    assert result(play(make_task(tmp_path / "task", "", {"environment/Dockerfile": dockerfile}, check))) == (
        1,
        None,
    )


def test_each_phase_reaches_only_its_own_allowed_hosts(play, provider, tmp_path, monkeypatch):
    async def to_loopback(name):
        return [host_address("127.0.0.1")]

    monkeypatch.setattr(egress, "_resolve", to_loopback)
    monkeypatch.setattr(egress, "is_public", lambda _: True)
    config = "\n".join(
        f'[{phase}]\nnetwork_mode = "allowlist"\nallowed_hosts = ["{phase}.test"]'
        for phase in ("agent", "verifier")
    )
    port = urlsplit(provider.url).port
    probe = (
        f"for host in agent verifier; do wget -qO/dev/null http://$host.test:{port}/stats && echo $host; done"
    )
    trace = play(make_task(tmp_path / "task", config, check=f'[ "$({probe})" = verifier ]'), f"{probe}; true")
    assert (trace.trial.answer, *result(trace)) == ("agent", 1, None)
    assert [it["outcome"] for it in trace.record.result.output.facts["requests"]] == ["allowed", "refused"]


def test_separate_verifier_has_its_own_image_and_only_the_artifacts(play, tmp_path):
    config = f"""artifacts = [{{ source = "/app/out", exclude = ["*.tmp"] }}]\n---\n{SEPARATE}
        collect = [{{ command = "echo noted > /logs/artifacts/note" }}]
    """
    files = {"tests/Dockerfile": f"FROM {BUSYBOX}\nCOPY test.sh /tests/\nRUN touch /own"}
    check = '[ "$(find /app /logs/artifacts /own -type f | xargs)" = "/app/out/a /logs/artifacts/note /own" ]'
    trace = play(
        make_task(tmp_path / "task", config, files, check), "cd /app; mkdir out; touch x out/a out/b.tmp"
    )
    assert result(trace) == (1, None)
    assert trace.record.result.output.regradable


async def test_output_of_a_shared_verifier_cannot_be_graded_again(tmp_path):
    [task] = load_suite(str(make_task(tmp_path / "task"))).tasks
    with pytest.raises(VeroError, match="graded inside the agent's container"):
        await Harbor().verify(SimpleNamespace(request=SimpleNamespace(task=task)), Output(regradable=False))


def test_resume_runs_the_agent_again_where_its_container_is_gone(docker_engine, store, tmp_path):
    task = make_task(tmp_path / "task", files={"tests/test.sh": "#!/bin/sh\n"})
    assert harness.run("oracle", task).reason == "verifier"
    assert asyncio.run(run_experiment(store, 1)).reason == "verifier"


@pytest.mark.parametrize(
    ("script", "strategy", "score"),
    [
        ('cd /app; [ -e /tests/test.sh ] || touch "$(cat)"', "mean", 1),
        ("touch /app/one /app/two", "mean", 2 / 3),
        ("touch /app/one /app/two", "final", 0),
        ("touch /app/one /app/three", "mean", 0.5),
    ],
    ids=["all", "mean", "final", "gate"],
)
def test_steps_share_a_container_and_their_rewards_combine(play, tmp_path, script, strategy, score):
    steps = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\nmin_reward = 1\n[[steps]]\nname = "three"'
    files = {
        "instruction.md": None,
        "tests/test.sh": None,
        "tests/shared": "",
        "steps/two/workdir/setup.sh": "touch ready",
    }
    for name, also in (("one", "! -e ready"), ("two", "-e ready"), ("three", "-e /tests/shared")):
        files[f"steps/{name}/instruction.md"] = name
        files[f"steps/{name}/tests/test.sh"] = PASS_IF.format(f"[ -e {name} -a {also} ]")
    task = make_task(tmp_path / "task", f'multi_step_reward_strategy = "{strategy}"\n---\n{steps}', files)
    assert result(play(task, script)) == (pytest.approx(score), None)


def test_compose_services_run_beside_the_agent_and_give_artifacts(play, tmp_path, monkeypatch):
    need_compose()
    monkeypatch.setenv("ZAI_API_KEY", "a-key-of-the-host")
    compose = """
        services:
          main:
            depends_on: {shop: {condition: service_healthy}}
            environment: {PRICE: "$$5", LEAK: "${ZAI_API_KEY:-none}"}
            volumes: ["${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
          shop:
            build: {context: shop, args: {W: open}}
            container_name: front
            ports: ["80:80"]
            volumes: ["./pages:/srv/pages:ro"]
            healthcheck: {test: "wget -qO- 127.0.0.1/pages/a", interval: 100ms, retries: 600}
    """
    files = {
        "environment/docker-compose.yaml": compose,
        "environment/pages/a": "page",
        "environment/shop/Dockerfile": f"FROM {BUSYBOX}\nARG W\nWORKDIR /srv\nRUN echo $W > b\nCMD httpd -f",
        "tests/Dockerfile": f"FROM {BUSYBOX}\nCOPY test.sh /tests/",
    }
    config = f"""artifacts = [{{ source = "/tmp/state", service = "shop" }}]\n---\n{SEPARATE}
        collect = [{{ command = "echo closed > /tmp/state", service = "shop" }}]
    """
    task = make_task(tmp_path / "task", config, files, "grep -q closed /tmp/state")
    trace = play(task, 'echo $(wget -qO- shop/pages/a) $(wget -qO- front/b) "$PRICE" $LEAK')
    assert (trace.trial.answer, *result(trace)) == ("page open $5 none", 1, None)
    assert left_by() == []


def test_prepare_builds_each_image_and_names_the_broken_ones(docker_engine, vero, tmp_path):
    for name in ("a", "b"):
        make_task(tmp_path / "suite" / name)
    broken = f"FROM {BUSYBOX}\nRUN echo {uuid.uuid4()} went wrong; false"
    make_task(tmp_path / "suite/c", files={"environment/Dockerfile": broken})
    report = vero("prepare", "--suite", tmp_path / "suite", "--json", expect=3).json
    bad, good = report["images"]
    assert (report["ready"], good["tasks"], good["digest"][:7], good["error"]) == (
        False,
        ["a", "b"],
        "sha256:",
        None,
    )
    assert bad["tasks"] == ["c"] and "went wrong" in bad["error"]


class TestServers:
    SERVE = "mkdir /srv; echo hello > /srv/index.html; httpd -p 8123 -h /srv"
    ANSWERS = "wget -qO- http://127.0.0.1:8123 | grep -q hello"

    def test_a_server_lives_on_where_the_reference_leaves_one(self, play, tmp_path):
        files = {"solution/solve.sh": f"#!/bin/sh\n{self.SERVE}"}
        task = make_task(tmp_path / "task", files=files, check=self.ANSWERS)
        served = play(task, self.SERVE)
        assert [result(each)[0] for each in (play(task), served, play(task, "mkdir /srv"))] == [1, 1, 0]
        assert "port 8123 was left running" in served.trial.feedback

    @pytest.mark.parametrize(("keys", "score"), [("", 0), ("[metadata]\nkeep_servers = true", 1)])
    def test_listening_alone_does_not_save_a_process(self, play, tmp_path, keys, score):
        trace = play(make_task(tmp_path / "task", keys, check=self.ANSWERS), self.SERVE)
        assert result(trace) == (score, None)
        assert ("was ended first" in trace.trial.feedback) == (not score)
