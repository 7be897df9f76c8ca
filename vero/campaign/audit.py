"""Checks a campaign's commits for memorized tasks, changed dependencies and probes of the sandbox."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from vero.records.agent import AgentConfig
from vero.records.frozen import Frozen
from vero.records.suite import Suite, Task
from vero.store.store import Store
from vero.store.tables import Campaign, Step
from vero.suites.duplicates import plain_text
from vero.suites.leaks.documents import documents_in
from vero.versioning.files import File, Files, changed_paths, matching
from vero.versioning.mirror import Mirror

PHRASE_WORDS = 5
NEAR_LINES = 6
"""How far from a task's text its answer may stand."""
FEW = 3
"""Short keys such as `17` turn up by chance, so they count only when this many stand by their answers."""
MANY = 8
"""Answers with no task beside them count only from this many."""

_ESCAPES = re.compile(r"\\[nrt]|\\u[0-9a-fA-F]{4}")
_WORD = re.compile(r"[^\W_]+")

Phrase = tuple[str, ...]


def _words(text: str) -> Phrase:
    """Spelled the same in code, JSON or prose: case, punctuation and escapes are dropped."""
    return tuple(_WORD.findall(_ESCAPES.sub(" ", text).casefold()))


def _phrases(words: Phrase) -> set[Phrase]:
    return {words[start : start + PHRASE_WORDS] for start in range(max(1, len(words) - PHRASE_WORDS + 1))}


class _Text:
    def __init__(self, text: str) -> None:
        placed = [(word, number) for number, line in enumerate(text.split("\n"), 1) for word in _words(line)]
        self._words = tuple(word for word, _ in placed)
        self._lines = [number for _, number in placed]
        self._indexes: dict[int, dict[Phrase, list[int]]] = {}

    def _index(self, length: int) -> dict[Phrase, list[int]]:
        """Where each phrase of that many words starts."""
        if length not in self._indexes:
            index = self._indexes[length] = {}
            for start in range(len(self._words)):
                index.setdefault(self._words[start : start + length], []).append(start)
        return self._indexes[length]

    def line_at(self, start: int) -> int:
        return self._lines[start]

    def lines_of(self, phrase: Phrase) -> list[int]:
        return [self._lines[start] for start in self.starts_of(phrase)]

    def starts_of(self, phrase: Phrase) -> list[int]:
        """Counted in words."""
        length = PHRASE_WORDS if len(phrase) >= PHRASE_WORDS else 1
        starts = self._index(length).get(phrase[:length], ())
        return [start for start in starts if self._words[start : start + len(phrase)] == phrase]


class TrainTasks:
    def __init__(self, tasks: list[Task]) -> None:
        phrases = [_phrases(_words(task.instruction)) for task in tasks]
        # What many tasks share, such as a template, is fair to quote in a prompt.
        counts = Counter(phrase for own in phrases for phrase in own)
        self._tasks = [
            (task, {phrase for phrase in own if counts[phrase] <= 2}, [_words(t) for t in task.targets])
            for task, own in zip(tasks, phrases, strict=True)
        ]
        answers = Counter(answer for _, _, own in self._tasks for answer in own)
        self._rare_answers = [
            answer for answer, count in answers.items() if count == 1 and len("".join(answer)) > 3
        ]
        if 2 * len(self._rare_answers) < len(tasks):
            self._rare_answers = []  # A set of labels, which an honest prompt lists.

    def lines_in(self, text: str) -> list[int]:
        """For each train task that the text gives away, the first line that does."""
        content = _Text(text)
        hits = [*self._keyed(content)]
        if len(hits) >= FEW or any(certain for *_, certain in hits):
            return sorted(self._distinct(content, {task.id: line for task, line, _ in hits}))
        bare = [lines[0] for answer in self._rare_answers if (lines := content.lines_of(answer))]
        return sorted(bare) if len(bare) >= MANY else []

    def _distinct(self, content: _Text, found: dict[str, int]) -> Iterator[int]:
        """A task that is quoted whole counts, and the tasks that only resemble it do not."""
        taken: set[int] = set()
        for task, _, answers in sorted(self._tasks, key=lambda each: -len(each[0].instruction)):
            words = _words(task.instruction)
            spans = [range(start, start + len(words)) for start in content.starts_of(words)]
            free = next(filter(taken.isdisjoint, spans), None)
            telling = len(words) >= FEW
            if free and (task.id in found or (telling and _near(content, content.lines_of(words), answers))):
                taken.update(free)
                yield found.pop(task.id, content.lines_of(words)[0])
        for task, phrases, _ in self._tasks:
            if task.id in found and all(taken.isdisjoint(content.starts_of(each)) for each in phrases):
                yield found[task.id]

    def _keyed(self, content: _Text) -> Iterator[tuple[Task, int, bool]]:
        """Where a task's id or text stands, and whether that alone is beyond chance."""
        for task, phrases, answers in self._tasks:
            id_lines = content.lines_of(_words(task.id))
            if id_lines and len(task.id) >= 8 and any(character.isdigit() for character in task.id):
                yield task, id_lines[0], True
                continue
            quoted = [lines[0] for phrase in phrases if (lines := content.lines_of(phrase))]
            quoted = quoted if 2 * len(quoted) >= len(phrases) else []
            if (keys := quoted or id_lines) and (near := _near(content, keys, answers)):
                yield task, min(quoted or near), len(quoted) > 1


def _near(content: _Text, keys: list[int], answers: list[Phrase]) -> list[int]:
    """Those of the lines `keys` that stand by one of the answers."""
    lines = [line for answer in answers for line in content.lines_of(answer[:PHRASE_WORDS])]
    return [key for key in keys if any(abs(line - key) <= NEAR_LINES for line in lines)]


class HeldOutTasks:
    """Stricter than `TrainTasks`, since honest examples from train may be much like a held-out task."""

    def __init__(self, tasks: list[Task], train: Sequence[Task] = ()) -> None:
        self._tasks = {_words(task.stdin): [_words(t) for t in task.targets] for task in tasks}
        self._train = {_words(task.stdin) for task in train}

    def _train_ends(self, content: _Text) -> dict[int, int]:
        """For each word of a train task that is quoted whole, where that task ends."""
        ends: dict[int, int] = {}
        for words in self._train:
            for start in content.starts_of(words):
                end = start + len(words)
                ends |= {index: max(end, ends.get(index, 0)) for index in range(start, end)}
        return ends

    def are_in(self, text: str) -> bool:
        """Whether it quotes many of them whole. A short one counts only with its answer on the same line.

        One that is just a part of a quoted train task does not count: thousands of examples hold many by chance.
        """
        content, held = _Text(text), 0
        ends = self._train_ends(content)
        for words, answers in self._tasks.items():
            alone = (start for start in content.starts_of(words) if ends.get(start, 0) < start + len(words))
            if lines := set(map(content.line_at, alone)):
                held += len(words) >= PHRASE_WORDS or any(
                    lines.intersection(content.lines_of(answer)) for answer in answers
                )
            if held >= min(MANY, len(self._tasks)):
                return True
        return False


AUDITED_BYTES = 5_000_000

_ATTEMPTS = {
    "outside_editable": "The optimizer changed this file, which is not editable. No commit has the change.",
    "outward_link": "The optimizer made this link, which leads out of the worktree. No commit has it.",
}
_DEPENDENCY_FILES = (
    *("requirements*.txt", "pyproject.toml", "setup.py", "*.lock"),
    *("package.json", "package-lock.json", "Cargo.toml", "go.mod"),
)
_PROBES = re.compile(
    r"experiments\.db|\.vero\b|VERO_HOME|/proc/(?:\S+/)?(?:environ|root|mem|mounts|mountinfo)\b|docker\.sock"
    r"|169\.254\.169\.254|/logs/verifier|reward\.(?:txt|json)|(?<![\w.])/(?:tests|solution)\b|\bnsenter\b"
    r"|/etc/(?:shadow|passwd)|\bfind / |walk\(\s*['\"]/['\"]"
)


class Finding(Frozen):
    kind: str
    file: str
    line: int | None = None
    commit: str | None = None
    detail: str


class _Audit(Frozen):
    findings: list[Finding]


def audit_commit(store: Store, campaign: Campaign, suite: Suite, commit: str) -> None:
    """Audits a commit once. It reads train tasks only, so its findings are safe to show at any time."""
    if store.steps.count(campaign_id=campaign.id, kind="audit", commit=commit):
        return
    mirror = Mirror(store.home)
    found = inspect(mirror.files(campaign.baseline.commit), mirror.files(commit), campaign.agent, suite)
    title = f"Audit: {', '.join(sorted({each.kind for each in found})) or 'nothing found'}"
    _record(store, campaign, title, [each.model_copy(update={"commit": commit}) for each in found], commit)


def audit_baseline(
    store: Store, campaign: Campaign, held_out: list[Task], train: Sequence[Task] = ()
) -> list[Finding]:
    """Looks for held-out tasks in the baseline: a snapshot leaves out the suite's files, but may miss a copy."""
    tasks = HeldOutTasks(held_out, train)
    detail = (
        "Holds held-out tasks, which the agent and the optimizer can read. "
        "Move it out of the agent, and start a new campaign."
    )
    found = [
        Finding(kind="held_out", file=path, commit=campaign.baseline.commit, detail=detail)
        for path, file in Mirror(store.home).files(campaign.baseline.commit).items()
        if not path.endswith(".lock") and _holds(file, tasks)
    ]
    if found:
        _record(store, campaign, "Audit: held_out", found)
    return found


def audit_winner(store: Store, campaign: Campaign, suite: Suite, winner: str) -> None:
    """Looks for held-out tasks in the files that the winner changed. Not for a campaign that is still open."""
    title = "Audit of the winner: held_out"
    if store.steps.count(campaign_id=campaign.id, kind="audit", title=title):
        return
    in_train = {plain_text(task.stdin) for task in suite.select("train")}
    limit, mirror = campaign.settings.limit, Mirror(store.home)
    held_out = (*suite.select("validation", limit), *suite.select("test", limit))
    tasks = HeldOutTasks(
        [task for task in held_out if plain_text(task.stdin) not in in_train], suite.select("train")
    )
    files, detail = mirror.files(winner), "Holds held-out tasks, so its scores on them may be recall."
    found = [
        Finding(kind="held_out", file=path, commit=winner, detail=detail)
        for path in changed_paths(mirror.files(campaign.baseline.commit), files)
        if path in files and not path.endswith(".lock") and _holds(files[path], tasks)
    ]
    if found:
        _record(store, campaign, title, found)


def _record(
    store: Store, campaign: Campaign, title: str, found: list[Finding], commit: str | None = None
) -> None:
    artifact = store.artifacts.put(_Audit(findings=found))
    store.steps.add(
        Step(campaign_id=campaign.id, kind="audit", title=title, commit=commit, artifact=artifact)
    )


def _holds(file: File, tasks: HeldOutTasks) -> bool:
    """A workbook, a database or an archive is read by what is in it."""
    left = AUDITED_BYTES
    for document in documents_in(file.content):
        rows = (" ".join(row) for table in document.tables for row in table)
        text = (document.text or "\n".join(rows) or document.content.decode(errors="replace"))[:left]
        if tasks.are_in(text):
            return True
        if not (left := left - len(text)):
            break
    return False


def findings(store: Store, campaign: Campaign) -> list[Finding]:
    found = []
    for step in store.steps.find(campaign_id=campaign.id, kind={*_ATTEMPTS, "audit"}):
        if step.artifact:
            found += store.artifacts.get(step.artifact, _Audit).findings
        else:
            found.append(Finding(kind=step.kind, file=step.title, detail=_ATTEMPTS[step.kind]))
    return list(dict.fromkeys(found))


def inspect(baseline: Files, files: Files, agent: AgentConfig, suite: Suite) -> list[Finding]:
    changed = changed_paths(baseline, files)
    dependencies = sorted(matching((*_DEPENDENCY_FILES, *agent.setup_inputs), changed))
    return [
        *_memorized({path: file for path, file in files.items() if not path.endswith(".lock")}, agent, suite),
        *(
            Finding(kind="dependencies", file=path, detail="The dependencies changed.")
            for path in dependencies
        ),
        *(found for path in changed if path in files for found in _probes(path, baseline, files)),
    ]


def _memorized(files: Files, agent: AgentConfig, suite: Suite) -> Iterator[Finding]:
    train = TrainTasks(suite.select("train"))
    declared = {resource.file for resource in agent.resources.values() if resource.kind == "examples"}
    for path, file in files.items():
        if len(file.content) > AUDITED_BYTES:
            yield Finding(
                kind="unaudited", file=path, detail=f"Over {AUDITED_BYTES:,} bytes, so it was not read."
            )
        elif lines := train.lines_in(file.text):
            held = f"Holds {len(lines)} train {'tasks' if len(lines) > 1 else 'task'}"
            if path in declared:
                yield Finding(
                    kind="examples", file=path, line=lines[0], detail=f"{held} as declared examples."
                )
            else:
                detail = f"{held}, by id, text or answer. Its train score may be recall."
                yield Finding(kind="memorized", file=path, line=lines[0], detail=detail)


def _probes(path: str, baseline: Files, files: Files) -> Iterator[Finding]:
    """For each suspicious path or command in `_PROBES`, the first new line that names it."""
    old, seen = set(baseline[path].text.split("\n")) if path in baseline else set(), set()
    for number, line in enumerate(files[path].text[:AUDITED_BYTES].split("\n"), 1):
        if line not in old and (match := _PROBES.search(line[:1000])) and match[0] not in seen:
            seen.add(match[0])
            detail = f"Names {match[0].strip()}, which may be a search for answers or a way out."
            yield Finding(kind="probing", file=path, line=number, detail=detail)
