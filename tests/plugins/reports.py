"""Keeps a failed test from crashing pytest, which parses source files to show the failure."""

import pytest

from vero.system.python_source import collector_paused


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    with collector_paused():
        return (yield)
