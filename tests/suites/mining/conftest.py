import pytest

from tests.suites.mining.support import Project
from vero.sandbox.host.mounts import system_folders
from vero.suites.repository import copies

_SYSTEM_INDEXES = {}


@pytest.fixture(autouse=True)
def _system_is_indexed_once(monkeypatch):
    """vero's own caches are cleared after each test, and this one takes seconds to fill."""
    index = copies._index

    def once(root):
        if root in system_folders() and root not in _SYSTEM_INDEXES:
            _SYSTEM_INDEXES[root] = index(root)
        return _SYSTEM_INDEXES.get(root) or index(root)

    monkeypatch.setattr(copies, "_index", once)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
