"""Parses Python safely. Some CPython releases raise SystemError if one parse begins in the middle of another."""

import ast
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PARSING = threading.RLock()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only a collection runs other code in a parse: a finalizer that prints a traceback, or another thread."""
    with _PARSING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


def parse_module(source: str | bytes) -> ast.Module:
    with collector_paused():
        return ast.parse(source)


def parse_expression(source: str) -> ast.expr:
    with collector_paused():
        return ast.parse(source, mode="eval").body


def read_literal(source: str) -> Any:
    with collector_paused():
        return ast.literal_eval(source)
