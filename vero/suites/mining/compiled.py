"""Go and Rust projects, whose own files pin their dependencies."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from vero.suites.mining.runner import TestCommand, Wanted, script
from vero.suites.repository.installed import BUILD_CACHE, PACKAGES, Installer
from vero.versioning.files import LINK, File, Files, matching

_TARGET = re.compile(
    r"(.*/)?(src/(lib|main)\.rs|build\.rs|(src/bin|tests|benches|examples)/[^/]+(/main)?\.rs)"
)
_IMPORT = re.compile(rb'^(?:import |\t)(?:\w+ )?"([a-z0-9/]+)"\r?$', re.MULTILINE)


def _root(path: str, manifest: str, tree: Files) -> str:
    """The nearest folder above a file that has a manifest."""
    return next((str(it) for it in PurePosixPath(path).parents if str(it / manifest) in tree), ".")


def _named(tree: Files, *names: str) -> Files:
    return {path: tree[path] for path in matching(names, tree) if tree[path].mode != LINK}


class Go:
    language = "go"

    def runs(self, path: str, file: File) -> bool:
        return path.endswith("_test.go") and "testdata" not in path.split("/")

    def command(self, tests: Sequence[str], tree: Files) -> TestCommand:
        packages: dict[str, set[str]] = {}
        for path in tests:
            module = _root(path, "go.mod", tree)
            packages.setdefault(module, set()).add(
                f"./{posixpath.relpath(PurePosixPath(path).parent, module)}"
            )
        commands = [
            f"(cd {shlex.quote(f'./{module}')} && go test -json -count=1 -vet=off {shlex.join(sorted(its))} )"
            for module, its in sorted(packages.items())
        ]
        env = {"GOMODCACHE": PACKAGES, "GOCACHE": BUILD_CACHE, "GOPROXY": "off", "GOTOOLCHAIN": "local"}
        return TestCommand("; ".join(commands), "go", env=env)

    async def dependencies(self, wanted: Wanted, installer: Installer) -> Files:
        modules = sorted({_root(path, "go.mod", wanted.after) for path in wanted.tests})
        manifests = {f"source/{path}": it for path, it in _named(wanted.after, "go.mod", "go.sum").items()}
        sources = b"\n".join(file.content for file in _named(wanted.after, "*.go").values())
        imports = {b"testing", b"testing/internal/testdeps", *_IMPORT.findall(sources)}
        manifests["imports.txt"] = File(b"\n".join(sorted(imports)) + b"\n")
        return manifests | script(
            'export GOMODCACHE="$PWD/packages" GOCACHE="$PWD/cache" GOTOOLCHAIN=local GOFLAGS=-modcacherw',
            "mkdir packages",
            *(f"(cd {shlex.quote(f'source/{module}')} && go mod download)" for module in modules),
            # Otherwise every sandbox would compile the standard library again.
            "go list std | grep -Fxf imports.txt | xargs go build",
        )


class Rust:
    language = "rust"

    def runs(self, path: str, file: File) -> bool:
        return path.endswith(".rs") and bool(re.search(rb"#\[(\w+::)?test\b|#\[rstest", file.content))

    def command(self, tests: Sequence[str], tree: Files) -> TestCommand:
        commands = set()
        for path in tests:
            crate = PurePosixPath(_root(path, "Cargo.toml", tree))
            folder, *rest = PurePosixPath(path).relative_to(crate).parts
            if folder != "tests":
                target = "--lib" if str(crate / "src/lib.rs") in tree else "--bins"
            elif len(rest) == 1 or str(crate / "tests" / rest[0] / "main.rs") in tree:
                target = f"--test {shlex.quote(rest[0].removesuffix('.rs'))}"
            else:
                target = "--tests"
            manifest = shlex.quote(f"./{crate / 'Cargo.toml'}")
            commands.add(f"cargo test --offline --no-fail-fast --manifest-path {manifest} {target}")
        return TestCommand("; ".join(sorted(commands)), "cargo", env={"CARGO_TARGET_DIR": "/tmp/target"})

    async def dependencies(self, wanted: Wanted, installer: Installer) -> Files:
        manifests = _named(wanted.after, "Cargo.toml", "Cargo.lock")
        crates = {_root(path, "Cargo.toml", wanted.after) for path in wanted.tests}
        # Cargo wants each target's file to exist, but reads none.
        declared = {
            posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            for path, file in manifests.items()
            for target in re.findall(r'path\s*=\s*"([^"]+\.rs)"', file.text)
        }
        targets = {path: File(b"") for path in wanted.after if _TARGET.fullmatch(path) or path in declared}
        first, *others = (shlex.quote(f"source/{crate}/Cargo.toml") for crate in sorted(crates))
        vendor = " ".join([f"cargo vendor --manifest-path {first}", *(f"--sync {it}" for it in others)])
        return {f"source/{path}": file for path, file in (targets | manifests).items()} | script(
            f"{vendor} packages > config.toml",
            f"""mkdir .cargo && sed 's|^directory = .*|directory = "{PACKAGES}"|' config.toml > .cargo/config.toml""",
        )
