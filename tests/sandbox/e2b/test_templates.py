"""Images, and the agent's dependencies, as E2B's templates."""

import os
import uuid

import pytest

import vero as harness
from tests.containers import make_task, shell_agent
from tests.support import make_agent, write_files
from tools.docker_engine import DEBIAN
from vero.records.settings import Limits
from vero.sandbox.e2b.templates import Size
from vero.sandbox.install.environment import prepare_environment
from vero.sandbox.protocol import BoxSpec, Command, Image
from vero.sandbox.registry import make_sandbox
from vero.sandbox.supervised import runtime
from vero.system.errors import SandboxError, VeroError

BUILDS = ("POST", "/v3/templates", 202)
every = pytest.mark.skipif(not os.environ.get("VERO_TEST_EVERY"), reason="set VERO_TEST_EVERY=1")

DOCKERFILE = f"""
ARG BASE={DEBIAN}
FROM ${{BASE}}
ENV TOOLS=/opt/tools
ENV PATH=$TOOLS/bin:$PATH WORDS="two words"
RUN useradd --create-home worker && echo 'echo hello' > /usr/local/bin/greet && chmod 754 /usr/local/bin/greet
WORKDIR /app
USER worker
COPY note ./
HEALTHCHECK CMD true
ENTRYPOINT ["sh", "-c", "touch /tmp/entered; exec \\"$@\\"", "entry"]
CMD touch /tmp/commanded
"""


async def said(box, script, **options):
    outcome = await box.run(Command(script, 60, box.workdir, **options))
    assert outcome.exit_code == 0, outcome.stderr
    return outcome.stdout.decode().splitlines()


async def test_dockerfile_runs_as_under_docker_and_gives_no_way_to_root(sandbox, tmp_path, capsys):
    context = write_files(tmp_path / "context", {"note": "kept"})
    (context / "Dockerfile").write_bytes(DOCKERFILE.replace("\n", "\r\n").encode("utf-8-sig"))
    async with sandbox.open(BoxSpec("test", image=Image(context=context, user="", entrypoint=True))) as box:
        script = 'id -un; pwd; echo "$HOME ${PATH%%:*} $WORDS $E2B_SANDBOX"; stat -c %U note; ls /tmp'
        assert await said(box, script) == [
            "worker",
            "/app",
            "/home/worker /opt/tools/bin two words ",
            "root",
            "entered",
        ]
        assert await said(box, "stat -c %a /usr/local/bin /usr/local/bin/greet") == ["755", "754"]
        ways = "grep -c '^[^:]*::' /etc/shadow; grep -c NOPASSWD /etc/sudoers; touch /.vero/new; echo $?"
        assert await said(box, f"{ways}; mount -o remount,rw /.vero || echo held", user="0") == [
            "0",
            "0",
            "1",
            "held",
        ]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (f"FROM {DEBIAN}\nCOPY --from=0 /a /a", "Multi-stage"),
        ("ADD files.tar.gz /app", "does not unpack an archive"),
        ("COPY --exclude=answers . /app", "--exclude"),
        ("RUN echo it broke && false", "it broke"),
    ],
)
async def test_dockerfile_that_e2b_cannot_build_as_written_fails_with_the_cause(
    sandbox, tmp_path, steps, cause
):
    context = write_files(tmp_path / "context", {"Dockerfile": f"FROM {DEBIAN}\n{steps}\n"})
    with pytest.raises(SandboxError, match=cause) as failure:
        async with sandbox.open(BoxSpec("test", image=Image(context=context))):
            pass
    assert failure.value.code == "bad_image"


async def test_template_of_a_failed_build_is_not_taken_for_a_ready_one(e2b):
    for _ in range(2):
        sandbox = make_sandbox("e2b")
        with pytest.raises(SandboxError, match="no-such-image' was not found"):
            async with sandbox.open(BoxSpec("test", image=Image("no-such-image"))):
                pass
        await sandbox.close()
    assert e2b.answered[BUILDS] == 2


def test_compose_file_is_refused_before_anything_is_built(e2b, tmp_path):
    files = {"environment/docker-compose.yaml": f"services:\n  beside:\n    image: {DEBIAN}\n"}
    with pytest.raises(VeroError, match="a Compose file, under --sandbox e2b"):
        harness.run("oracle", make_task(tmp_path / "task", files=files, image=DEBIAN), sandbox="e2b")
    assert not e2b.answered[BUILDS]


@pytest.mark.parametrize(
    ("memory", "cpus", "size"),
    [(2048, None, (2, 2560)), (100, 0.5, (1, 1024)), (8192, 3, (4, 8192)), (16384, 2, (2, 16896))],
)
def test_machine_has_a_size_that_e2b_offers(memory, cpus, size):
    assert Size.of(Limits(memory_mb=memory, cpus=cpus)) == Size(*size)


def test_prepare_leaves_a_run_nothing_to_build_and_a_new_commit_nothing_either(
    e2b, vero, tmp_path, monkeypatch
):
    monkeypatch.setenv("UV_OFFLINE", "1")
    site = '"$(python -c "import site; print(site.getsitepackages()[0])")"'
    agent = make_agent(tmp_path / "agent", "import made; open('/app/done', 'w')")
    install = f"head -c 3000000 /dev/zero > {site}/padding; echo '# {uuid.uuid4()}' > {site}/made.py"
    config = 'command = "python agent.py"\nsetup = "sh install.sh"\nsetup_inputs = ["install.sh"]\n'
    write_files(agent, {"install.sh": install, "agent.toml": config})
    task = make_task(tmp_path / "task", "memory_mb = 1024", image=DEBIAN)
    [image] = vero("prepare", "--suite", task, "--agent", agent, "--sandbox", "e2b", "--json").json["images"]
    assert image["digest"].startswith("e2b:")
    assert e2b.answered.pop(BUILDS)
    write_files(agent, {"notes.txt": "a new commit"})
    assert harness.run(agent, task, sandbox="e2b").score == 1
    assert not e2b.answered[BUILDS]


@every
async def test_python_comes_from_the_default_image_where_this_machines_cannot_run(sandbox, monkeypatch):
    monkeypatch.setattr(runtime, "host_python_fits", lambda _: False)
    environment = await prepare_environment(sandbox, None, "test")
    async with sandbox.open(BoxSpec("test", environment.mounts)) as box:
        script = "python -c 'import ssl, sys; print(sys.prefix, sys.version)'"
        [ours], [images] = await said(box, script, path=environment.path), await said(box, script)
    assert ours == images.replace("/usr", "/.vero", 1)


@every
def test_reference_solves_every_built_in_job_and_doing_nothing_solves_none(e2b, tmp_path):
    e2b.plan.builds = 2
    solved, idle = (
        harness.run(agent, "shell-jobs", split="all", sandbox="e2b")
        for agent in ("oracle", shell_agent(tmp_path / "agent", ""))
    )
    assert (solved.status, solved.score, idle.status, idle.score) == ("complete", 1, "complete", 0)
    assert not e2b.sandboxes
