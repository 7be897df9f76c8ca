"""Python source is parsed from several threads, as when two experiments start together."""

import ast
import gc
import time
from concurrent.futures import ThreadPoolExecutor

from vero.system.python_source import parse_module, read_literal


class YieldsWhenCollected:
    """Lets another thread run in the middle of a parse, as any object with a finalizer may."""

    def __init__(self):
        self.itself = self

    def __del__(self):
        time.sleep(0.001)


def test_threads_that_parse_at_once_get_their_own_results():
    def parse(depth):
        if depth:
            return [parse(depth - 1)][0]
        YieldsWhenCollected()
        return len(parse_module("x = [1]\n" * 100).body), len(read_literal(repr([[1]] * 100)))

    assert gc.isenabled()
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(parse, range(40))) == {(100, 100)}


class ParsesWhenCollected:
    """As the printing of a traceback does, for a task whose error nobody read."""

    def __init__(self):
        self.itself = self

    def __del__(self):
        ast.parse("x")


def test_finalizer_that_parses_spoils_no_parse():
    gc.collect()
    ParsesWhenCollected()
    assert len(parse_module("x = [1]\n" * 2000).body) == 2000
    assert gc.isenabled()


def test_collector_that_was_off_stays_off():
    gc.disable()
    try:
        assert read_literal("[1]") == [1]
        assert not gc.isenabled()
    finally:
        gc.enable()
