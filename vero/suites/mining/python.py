"""Python projects: pytest, and the packages that the project declares, at their versions of the time."""

import ast
import configparser
import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vero.sandbox.install import recipe
from vero.sandbox.install.python_project import Project, read_project
from vero.suites.mining.runner import REPORT, TestCommand, Wanted, as_arguments, script
from vero.suites.repository.installed import Installer
from vero.system.python_source import parse_module
from vero.system.temporary import temporary_folder
from vero.versioning.files import LINK, File, Files, matching, read_files, write_files

_PINNED = "pinned.txt"
_FOR_TESTS = ("test", "tests", "testing")
_REQUIREMENT_FILES = (
    "requirements/{}.txt",
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
)
_TEST_FILE = re.compile(r"(.*/)?(test[^/]*|[^/]*_tests?)\.py")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_BY_NAME = re.compile(r"[A-Za-z0-9][\w.-]*\s*($|[\[<>=!~;@(])")
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    SyntaxError,
    RecursionError,
    configparser.Error,
)


class Python:
    language = "python"

    def runs(self, path: str, file: File) -> bool:
        return bool(_TEST_FILE.fullmatch(path)) and b"def test" in file.content

    def command(self, tests: Sequence[str], tree: Files) -> TestCommand:
        options = "-q --tb=short --maxfail=0 --continue-on-collection-errors -p no:cacheprovider"
        return TestCommand(
            f"python -m pytest {options} --junitxml={REPORT} {as_arguments(tests)}", "junit", REPORT
        )

    async def dependencies(self, wanted: Wanted, installer: Installer) -> Files:
        project = _project(wanted.before)
        own = {_normal(project.name), _normal(_project(wanted.after).name)}
        declared = [line for line in _Declared(wanted.after).lines() if _normal(line) not in own]
        # A package that needs the project gets the workspace's code, never a release, which may hold the fix.
        left_out = " ".join(f"--no-emit-package {shlex.quote(name)}" for name in sorted(own))
        inputs = {
            "wanted.txt": _listing([*declared, *wanted.packages, "pytest"]),
            "locked.txt": _listing([pin for pin in _locked(wanted.after) if _normal(pin) not in own]),
            **script(
                '"$UV" pip compile --quiet --no-header --no-annotate --python "$PYTHON" '
                f"--exclude-newer {wanted.date}T00:00:00Z {left_out} -c locked.txt -o {_PINNED} wanted.txt"
            ),
        }
        pinned = read_files(await installer.run(inputs, "Choosing the packages' versions"), [_PINNED])
        install = (
            f'"$UV" pip install --quiet --compile-bytecode --python "$VIRTUAL_ENV" --no-deps -r {_PINNED}'
        )
        return pinned | script(recipe.dependencies(None).script, install, *project.steps)


def _listing(lines: list[str]) -> File:
    return File("".join(f"{line}\n" for line in sorted(set(lines))).encode())


def _normal(requirement: str) -> str:
    name = _NAME.match(requirement)
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


def _toml(tree: Files, path: str) -> dict[str, Any]:
    with suppress(*_MALFORMED):
        return tomllib.loads(tree[path].text.removeprefix("\ufeff"))
    return {}


def _setup_arguments(tree: Files) -> dict[str, Any]:
    """What setup.cfg and setup.py state as plain values. setup.py is read, never run."""
    found: dict[str, Any] = {}
    with suppress(*_MALFORMED):
        config = configparser.RawConfigParser()
        config.read_string(tree["setup.cfg"].text)
        for section in filter(config.has_section, ("metadata", "options")):
            found |= config[section]
        found["extras_require"] = dict(config["options.extras_require"])
    with suppress(*_MALFORMED):
        nodes = list(ast.walk(parse_module(tree["setup.py"].content)))
        values = {ast.unparse(it.targets[0]): it.value for it in nodes if isinstance(it, ast.Assign)}
        calls = [it for it in nodes if isinstance(it, ast.Call) and ast.unparse(it.func).endswith("setup")]
        for keyword in (keyword for call in calls for keyword in call.keywords if keyword.arg):
            with suppress(*_MALFORMED):
                found[str(keyword.arg)] = ast.literal_eval(
                    values.get(ast.unparse(keyword.value), keyword.value)
                )
    return found


def _project(tree: Files) -> Project:
    """The project as an editable install of the workspace would register it."""
    layout = {path: File(b"") for path in matching(["*.py"], tree) if path.count("/") <= 2}
    layout |= {path: tree[path] for path in ["pyproject.toml"] if path in tree and tree[path].mode != LINK}
    with temporary_folder() as folder:
        write_files(Path(folder), layout)
        declared = read_project(Path(folder)) or Project("agent", "0", (".",), {})
    setup = _setup_arguments(tree)
    name = declared.name if declared.name != "agent" else str(setup.get("name", "project"))
    roots = [*declared.roots]
    with suppress(*_MALFORMED):
        roots.insert(0, setup["package_dir"][""])
    if any(path.startswith("src/") for path in layout):
        roots.append("src")
    inside = dict.fromkeys(posixpath.normpath(f"../workspace/{root}") for root in roots)
    return Project(
        name if _NAME.fullmatch(name) else "project", declared.version, tuple(inside), declared.scripts
    )


class _Declared:
    """A project's requirements: its own, and those of its tests, or else of its development."""

    def __init__(self, tree: Files) -> None:
        self.tree, self.pyproject, self.setup = tree, _toml(tree, "pyproject.toml"), _setup_arguments(tree)

    def lines(self) -> list[str]:
        own = [
            *self._at("project", "dependencies"),
            *self._at("tool", "poetry", "dependencies"),
            *_requirements(self.setup.get("install_requires")),
        ]
        tests = [line for name in _FOR_TESTS for line in self._group(name)]
        tests += _requirements(self.setup.get("tests_require"))
        tests += [line for name in _FOR_TESTS for line in self._file(f"{name}/requirements.txt")]
        tests = tests or [*self._group("dev"), *self._at("tool", "poetry", "dev-dependencies")]
        # Beside a package's own list, a requirements.txt pins its maintainers' tools.
        is_package = "dependencies" in self.pyproject.get("project", {}) or "setup.py" in self.tree
        dynamic = "dependencies" in self._at("project", "dynamic")
        reads_file = "setup.py" in self.tree and b"requirements.txt" in self.tree["setup.py"].content
        own += self._file("requirements.txt") if not is_package or dynamic or reads_file else []
        name = self.pyproject.get("project", {}).get("name", "")
        extras = [found[1] for line in tests if (found := re.match(rf"{re.escape(str(name))}\[(.+)\]", line))]
        tests += [
            line for listed in extras for extra in listed.split(",") for line in self._group(extra.strip())
        ]
        return [line for line in (*own, *tests) if _BY_NAME.match(line) and _normal(line) != "python"]

    def _group(self, name: str, outer: tuple[str, ...] = ()) -> list[str]:
        lines = [
            *self._at("project", "optional-dependencies", name),
            *self._at("dependency-groups", name),
            *self._at("tool", "poetry", "group", name, "dependencies"),
            *(line for pattern in _REQUIREMENT_FILES for line in self._file(pattern.format(name))),
        ]
        with suppress(*_MALFORMED):
            lines += _requirements(self.setup["extras_require"][name])
        with suppress(*_MALFORMED):
            included = [
                it["include-group"] for it in self.pyproject["dependency-groups"][name] if type(it) is dict
            ]
            lines += [line for it in included if it not in outer for line in self._group(it, (*outer, name))]
        return lines

    def _at(self, *keys: str) -> list[str]:
        value: Any = self.pyproject
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return _requirements(value)

    def _file(self, path: str, outer: tuple[str, ...] = ()) -> list[str]:
        if path not in self.tree or path in outer:
            return []
        lines = []
        for line in _requirements(self.tree[path].text.removeprefix("\ufeff").replace("\\\n", " ")):
            if included := re.match(r"(?:-r|--requirement)[\s=]*(\S+)", line):
                other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1]))
                lines += self._file(other, (*outer, path))
            else:
                lines.append(line)
        return lines


def _requirements(value: object) -> list[str]:
    """From lines of text, a list, or Poetry's table, whose versions are left to its lock file and the date."""
    if isinstance(value, dict):
        value = [name for name, it in value.items() if not (isinstance(it, dict) and it.get("optional"))]
    items = value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    lines = (re.split(r"(?:^|\s)#|\s--hash", it)[0].strip(" \t\\") for it in items if isinstance(it, str))
    return list(filter(None, lines))


def _locked(tree: Files) -> Iterator[str]:
    """A package that is locked at several versions, for several platforms, is left to the date."""
    with suppress(*_MALFORMED):
        versions: dict[str, set[str]] = {}
        for package in (_toml(tree, "uv.lock") or _toml(tree, "poetry.lock"))["package"]:
            if "registry" in package.get("source", {"registry": ""}):
                versions.setdefault(package["name"], set()).add(package["version"])
        yield from (f"{name}=={min(its)}" for name, its in versions.items() if len(its) == 1)
