import pytest

from vero.sandbox.registry import make_sandbox


@pytest.fixture
async def sandbox(e2b):
    made = make_sandbox("e2b")
    yield made
    await made.close()


@pytest.fixture(autouse=True)
def _no_docker(monkeypatch, tmp_path):
    """`vero gc` would sweep the developer's own engine."""
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
