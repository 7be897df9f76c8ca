"""Marks tests `slow` by what they use. `make test-fast` leaves those out."""

import inspect
from functools import cache
from types import CodeType

import pytest

SLOW = {
    # Servers, downloads and other makers' programs
    *(
        "docker_host",
        "e2b_service",
        "postgres_server",
        "browser",
        "clients",
        "release",
        "shared_data",
        "unavailable",
    ),
    # A Python process that imports vero
    *("executable", "Popen"),
    # Campaigns, studies and whole trials of repository tasks
    *("optimize", "run_study", "CliRunner", "trial_of", "mine"),
    # Fixtures that are asked for too late to be seen here
    "getfixturevalue",
}
"""A test is slow if it, a fixture of it or a helper that these call names one of these."""


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test-fast`; see tests/plugins/tiers.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        names = _uses(item)
        # Drills, simulations and real servers are in tools/.
        tool = any(name.startswith("tools.") and not name.startswith("tools.provider") for name in names)
        if tool or SLOW & names or item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.slow)


def _uses(item):
    # One with parameters marks its slow cases itself.
    chosen = getattr(getattr(item, "callspec", None), "params", {})
    fixtures = [it[-1].func for name, it in item._fixtureinfo.name2fixturedefs.items() if name not in chosen]
    return {*item.fixturenames}.union(*map(_names, [item.obj, *fixtures]))


@cache
def _names(start):
    """The globals, attributes and modules that a function uses, itself or through the tests' helpers."""
    names, seen, waiting = set(), set(), [start]
    while waiting:
        each = waiting.pop()
        each = getattr(getattr(each, "hypothesis", None), "inner_test", each)
        names.add(module := str(getattr(each, "__module__", "")))
        if id(each) in seen or not module.startswith(("tests.", "conftest")):
            continue
        seen.add(id(each))
        if inspect.isclass(each):
            waiting += filter(inspect.isfunction, vars(each).values())
        elif inspect.isfunction(function := inspect.unwrap(each)):
            own = _names_in(function.__code__)
            names |= own
            helpers = (function.__globals__.get(name) for name in own)
            waiting += [it for it in helpers if inspect.isfunction(it) or inspect.isclass(it)]
    return names


def _names_in(code):
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)
