"""Writes a mined task's instruction from its commits and issues, and flags one that is unfair or too revealing."""

import keyword
import re
from collections.abc import Sequence

from vero.suites.mining.separation import Parts, changed_lines
from vero.suites.repository.copies import fixed_files
from vero.system.text import clip, first_few
from vero.versioning.history import Revision

MAX_CHARACTERS = 20_000

_TRAILER = re.compile(
    r"^\W*([\w-]+-(by|id)|cc|pull-request(-sha)?|pr-url): .*$|^\(cherry picked from .*$|^-{5,}$|^# Conflicts:.*|^#\t.*",
    re.IGNORECASE | re.MULTILINE,
)
_MERGE_SUBJECT = re.compile(r"\AMerge (pull request|branch|remote-tracking|commit|tag|\").*")
_CHANGELOG = re.compile(r"(^|/)(change(s|log)?|history|news|release[_-]?notes|unreleased)(\.\w+)?(/|$)", re.I)
_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_QUOTED = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_COMMENT = re.compile(r"(^|\s)(#|//|/\*|\* ).*")
_DECLARED = re.compile(
    r"\b(?:def|class|function|func|fn|const|let|var) +(\w+)|^\s*(\w+) :?= (?!require)", re.MULTILINE
)
_SIGNATURE = re.compile(r"\b(?:def|function|func(?: \([^)]*\))?|fn) +(\w+) ?\(([^()]*)\)")
_DEFINED = re.compile(
    r"\b(?:def|class|function|func(?: \([^)]*\))?|fn|struct|enum|trait|type|interface) +(\w+)"
    r"|^(?:export |pub )?(?:const |let |var |static )?(\w+) *(?::[^=\n]+)?=(?!=)"
    r"|\b(?:self|this|exports|options|opts|prototype)\.(\w+)"
    r"|^[ \t]+(\w+)(?:: [^=\n]+ =|\([^()\n]*\) \{$|=\w+,$|: [^\n]+,$)|[(,] ?(\w+)(?:: [^=,()\n]+ )?=[^=>]",
    re.MULTILINE,
)
_DIFF = re.compile(r"^(diff --git |@@ -\d+|\+\+\+ b/)", re.MULTILINE)
_FEWEST_WORDS = 5
_SHORTEST_MESSAGE = 12


def from_history(revision: Revision, parts: Parts) -> str:
    """The commit messages, and what the change adds to a changelog."""
    messages = (_TRAILER.sub("", _MERGE_SUBJECT.sub("", message)) for message in revision.messages)
    entries = (
        "\n".join(changed_lines(change)[1])
        for path, change in parts.gold.items()
        if _CHANGELOG.search(path) and path not in parts.code
    )
    paragraphs = (it.strip("\n") for text in (*messages, *entries) for it in re.split(r"\n\s*\n", text))
    distinct = {re.sub(r"\(#\d+\)|\W", "", it).casefold(): it for it in paragraphs if it.strip()}
    return clip("\n\n".join(distinct.values()), MAX_CHARACTERS)


def unstated(instruction: str, parts: Parts) -> list[str]:
    """The names and messages that the fix brings in and the tests use, which the agent has no way to know."""
    fix = "\n".join(line for change in parts.code.values() for line in changed_lines(change)[1])
    changes = (*parts.tests.values(), *parts.inline.values())
    tests = "\n".join(line for change in changes for line in changed_lines(change)[1])
    code, used = _COMMENT.sub("", fix), _COMMENT.sub("", tests)
    defined = {name for found in _DEFINED.findall(code) for name in found if _NAME.fullmatch(name)}
    defined |= {_module(path) for path, change in parts.code.items() if not change.before}
    borrowed = set(_NAME.findall(used)) - {name for found in _DECLARED.findall(used) for name in found}
    messages = {
        text
        for text in (double or single for double, single in _QUOTED.findall(used))
        if len(text) >= _SHORTEST_MESSAGE
        and " " in text
        and any(text in "".join(it) for it in _QUOTED.findall(code))
    }
    known = [
        instruction.encode(),
        *map(str.encode, parts.before),
        *(it.content for it in parts.before.values()),
    ]
    names = {it for it in defined & borrowed if not (keyword.iskeyword(it) or _occurs(it, known, whole=True))}
    return [
        *sorted(names),
        *sorted(
            f"the parameter {parameter} of {function}"
            for function, parameter in _new_parameters(parts)
            if re.search(rf"\b{function}\([^\n]*(,|\b{parameter}\b|$)", used, re.MULTILINE)
            and parameter not in names
            and not _occurs(parameter, known[:1], whole=True)
        ),
        *sorted(repr(text) for text in messages if not _occurs(text, known, whole=False)),
    ]


def _new_parameters(parts: Parts) -> set[tuple[str, str]]:
    """Those that the fix adds to functions which were there before it."""
    found = set()
    for change in parts.code.values():
        before, after = (_parameters(file.text if file else "") for file in change)
        found |= {
            (function, name)
            for function in before.keys() & after
            for name in after[function] - before[function]
        }
    return found


def _parameters(source: str) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for function, listed in _SIGNATURE.findall(source):
        plain = re.sub(r"\[[^=]*\]|<[^=]*>", "", listed)
        found.setdefault(function, set()).update(re.findall(r"(?:^|,)[\s*&.]*(?:mut )?([a-z_]\w*)", plain))
    return found


def _module(path: str) -> str:
    return path.removesuffix("/__init__.py").rpartition("/")[2].partition(".")[0]


def _occurs(text: str, sources: Sequence[bytes], whole: bool) -> bool:
    wanted = text.encode()
    pattern = re.compile(rb"(?<!\w)%b(?!\w)" % re.escape(wanted))
    return any(wanted in source and (not whole or pattern.search(source)) for source in sources)


def flags_of(instruction: str, parts: Parts) -> dict[str, str]:
    flags = {}
    spaced = " ".join(instruction.split())
    added = sorted(line.decode(errors="replace") for file in fixed_files(parts.code) for line in file.added)
    # A line of prose, as in a docstring, may well be in the instruction too.
    code = [
        line
        for line in added
        if re.search(r"[=(\[{]", line) and not re.match(r"(def|func|fn|pub|class) ", line)
    ]
    if quoted := [line for line in code if " ".join(line.rstrip(";:{ ").split()) in spaced]:
        flags["reveals_fix"] = f"It quotes the fix: {clip(quoted[0], 200)}"
    elif _DIFF.search(instruction):
        flags["reveals_fix"] = "It holds a diff."
    if missing := unstated(instruction, parts):
        flags["unstated_name"] = f"The tests need {clip(first_few(missing), 400)}, which it never states."
    if len(re.findall(r"[^\W\d]{2,}", instruction)) < _FEWEST_WORDS:
        flags["too_short"] = f"It has fewer than {_FEWEST_WORDS} words."
    return flags
