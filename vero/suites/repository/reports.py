"""Reads a test runner's report: which tests passed, failed or were skipped."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal
from xml.etree import ElementTree

Status = Literal["passed", "skipped", "failed"]
ReportKind = Literal["junit", "jest", "tap", "go", "cargo"]
Results = dict[str, Status]
_Cases = Iterator[tuple[str, Status]]

TAP_FILE = "# vero file: "
"""Starts the output of one test file, where several are run in turn."""

_BEST_FIRST: tuple[Status, ...] = ("passed", "skipped", "failed")
_NOT_XML = re.compile(r"^\ufeff?\s*<\?xml[^>]*>|[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(x1[bB]|27);")
_TAP_RESULT = re.compile(r"(not )?ok\b *\d* *(?:- )?(.*?)(?: # (?:(?i:(skip|todo))|time=).*)?")
_CARGO_TARGET = re.compile(r"\s+(?:Running (?:unittests )?|Doc-tests )(\S+).*")
_CARGO_RESULT = re.compile(r"test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)\b.*")
_WORDS: dict[str, Status] = {
    **dict.fromkeys(("ok", "pass", "passed"), "passed"),
    **dict.fromkeys(("FAILED", "fail", "failed"), "failed"),
    **dict.fromkeys(("ignored", "skip", "skipped", "pending", "todo", "disabled"), "skipped"),
}


def read_reports(kind: ReportKind, reports: Iterable[str]) -> Results:
    """Tests that share a name get the worst of their results. A report counts as far as it can be read."""
    results: Results = {}
    for report in reports:
        with suppress(ElementTree.ParseError, ValueError, LookupError, TypeError, RecursionError):
            for name, status in _READERS[kind](report):
                results[name] = max(status, results.get(name, status), key=_BEST_FIRST.index)
    return results


def _junit(report: str) -> _Cases:
    def cases(element: ElementTree.Element, suites: tuple[str, ...]) -> _Cases:
        if element.tag != "testcase":
            inner = (*suites, element.get("name", "")) if element.tag == "testsuite" else suites
            for child in element:
                yield from cases(child, inner)
            return
        # Node's runner calls every class "test", and nests its suites instead.
        owner = suites if element.get("classname", "test") == "test" else (element.get("classname", ""),)
        tags = {child.tag for child in element}
        status: Status = "failed" if tags & {"failure", "error"} else "passed"
        yield (
            "::".join(filter(None, [*owner, element.get("name")])),
            "skipped" if "skipped" in tags else status,
        )

    return cases(ElementTree.fromstring(_NOT_XML.sub("", report)), ())


def _jest(report: str) -> _Cases:
    for file in json.loads(report)["testResults"]:
        for case in file["assertionResults"]:
            path = str(file["name"]).rpartition("/workspace/")[2]
            yield f"{path}::{str(case['fullName']).strip()}", _WORDS[case["status"]]


def _tap(report: str) -> _Cases:
    for part in report.split(TAP_FILE)[1:]:
        file, *lines = part.split("\n")
        is_tape = not any(line.startswith("# Subtest") for line in lines)
        heading: str | None = None
        statuses: list[Status] = []
        for line in lines:
            if result := _TAP_RESULT.fullmatch(line):
                statuses.append("skipped" if result[3] else "failed" if result[1] else "passed")
                if heading is None:
                    yield f"{file}::{result[2]}", statuses.pop()
            elif is_tape and re.match(r"# |1\.\.\d", line):
                # tape lists a test's assertions under its name. A test that nothing follows did not end.
                if ran := [status for status in statuses if status != "skipped"]:
                    yield f"{file}::{heading}", max(ran, key=_BEST_FIRST.index)
                heading, statuses = line[2:], []


def _go(report: str) -> _Cases:
    for line in report.split("\n"):
        with suppress(ValueError, LookupError, TypeError):
            event = json.loads(line)
            yield f"{event['Package']}::{event['Test']}", _WORDS[event["Action"]]


def _cargo(report: str) -> _Cases:
    target = ""
    for line in report.split("\n"):
        if running := _CARGO_TARGET.fullmatch(line):
            target = running[1]
        elif result := _CARGO_RESULT.fullmatch(line):
            yield f"{target}::{result[1]}", _WORDS[result[2]]


_READERS: dict[ReportKind, Callable[[str], _Cases]] = {
    "junit": _junit,
    "jest": _jest,
    "tap": _tap,
    "go": _go,
    "cargo": _cargo,
}
