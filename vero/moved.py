"""Keeps released import paths working: each gives the very module that now holds its names."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "vero.records.errors": "vero.system.errors",
    "vero.records.home": "vero.system.home",
    "vero.records.tally": "vero.records.units",
    "vero.sandbox.bubblewrap": "vero.sandbox.host.bubblewrap",
    "vero.sandbox.docker.box": "vero.sandbox.supervised.box",
    "vero.sandbox.docker.inside": "vero.sandbox.supervised.inside",
    "vero.sandbox.docker.inside.pack": "vero.sandbox.supervised.inside.pack",
    "vero.sandbox.docker.inside.supervisor": "vero.sandbox.supervised.inside.supervisor",
    "vero.sandbox.docker.inside.trees": "vero.sandbox.supervised.inside.trees",
    "vero.sandbox.docker.inside.tunnel": "vero.sandbox.supervised.tunnel",
    "vero.sandbox.docker.inside.worker": "vero.sandbox.supervised.inside.worker",
    "vero.sandbox.environment": "vero.sandbox.install.environment",
    "vero.sandbox.local": "vero.sandbox.host.local",
    "vero.store.calls": "vero.records.call",
    "vero.suites.stage": "vero.suites.trial_context",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
