import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import ROOT, Result, unavailable
from tools.provider import Provider
from vero.store.store import Store
from vero.system.home import Home

pytest_plugins = [f"tests.plugins.{name}" for name in ("isolation", "order", "reports", "tiers")]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """No test reads the developer's store or reaches their provider."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_", "E2B_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("VERO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def store(home):
    with Store(home) as opened:
        yield opened


@pytest.fixture
def provider(monkeypatch):
    """A scriptable provider on loopback, for any `openai/` model. By default it doubles numbers."""
    with Provider() as serving:
        for name, value in serving.environment.items():
            monkeypatch.setenv(name, value)
        yield serving


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Changes the version of the package that tests.campaigns.SETUP installed."""
    monkeypatch.setenv("VERO_CACHE", str(tmp_path / "cache"))

    def change(version):
        for record in (tmp_path / "cache").glob("environments/*/agent/node_modules/.package-lock.json"):
            record.write_text(f"{version}\n")

    return change


@pytest.fixture
def vero(tmp_path):
    """Runs the real command in a process of its own: vero("show", "e1", "--json").json."""

    def run(*arguments, expect=0, cwd=tmp_path, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "vero", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        assert expect is None or done.returncode == expect, (
            f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        )
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def shared_data():
    """Real benchmark files, which are never committed: $VERO_TEST_DATA, or shared/data beside the clone."""
    folder = ROOT.parent / os.environ.get("VERO_TEST_DATA", "shared/data")
    if not folder.is_dir():
        unavailable(f"the benchmark files are not at {folder}")
    return folder


@pytest.fixture(scope="session")
def docker_host(request):
    """The address of a real engine that holds the stand-in images. All workers of a run share it."""
    from tools.docker_engine import NoEngine, engine

    controller = os.getppid() if hasattr(request.config, "workerinput") else os.getpid()
    with ExitStack() as stack:
        try:
            # A socket's path has room for about 100 characters, which pytest's own folders can exceed.
            host = stack.enter_context(engine(Path(tempfile.gettempdir()) / f"vero-engine-{controller}"))
        except NoEngine as error:
            unavailable(str(error))
        yield host


@pytest.fixture
def docker_engine(docker_host, monkeypatch):
    """Points DOCKER_HOST at that engine, for this test alone."""
    monkeypatch.setenv("DOCKER_HOST", docker_host)
    return docker_host


@pytest.fixture(scope="session")
def e2b_service():
    from tools.e2b_service import E2BService

    if os.geteuid() != 0 or not (shutil.which("busybox") and shutil.which("nsenter")):
        unavailable("the E2B stand-in needs root, busybox and util-linux")
    with E2BService() as service:
        yield service


@pytest.fixture
def e2b(e2b_service, monkeypatch):
    """Points E2B's SDK at the stand-in, with a dummy key and the usual limits. Templates last for the session."""
    from tools.e2b_service import Plan
    from vero.sandbox.e2b.used import mark_of_use

    for name, value in e2b_service.environment.items():
        monkeypatch.setenv(name, value)
    e2b_service.plan, mark = Plan(), mark_of_use()
    e2b_service.answered.clear()
    yield e2b_service
    mark.unlink(missing_ok=True)


@pytest.fixture(scope="session")
def postgres_server():
    from tools.postgres import NoPostgres, server

    with ExitStack() as stack:
        try:
            running = stack.enter_context(server())
        except NoPostgres as error:
            unavailable(str(error))
        yield running


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """Points VERO_DATABASE_URL at an empty database of a real server."""
    url = postgres_server.new_database()
    monkeypatch.setenv("VERO_DATABASE_URL", url)
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def either_store(request, home):
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    with Store(home) as opened:
        assert opened.database.sqlite == (request.param == "sqlite")
        yield opened
