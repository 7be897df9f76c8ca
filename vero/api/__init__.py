"""What a user can do, one function each. The command line, the dashboard and `import vero` all call these.

Each module loads on first use, as in `api.studies.run(...)`, so that a light command loads little.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import vero

if TYPE_CHECKING:
    from vero.api import campaigns, checks, efforts, maintenance, reports, results, scaffold, studies, suites  # noqa: F401

_RELEASED = {
    "resume_in_background": ("running", "resume_in_background"),
    "Place": ("common", "StrPath"),
    "Result": ("common", "Result"),
}
"""Released names of this package that `vero` does not export."""


def __getattr__(name: str) -> Any:
    if name in _RELEASED:
        module, attribute = _RELEASED[name]
        return getattr(import_module(f"vero.api.{module}"), attribute)
    if name in dir(vero):
        return getattr(vero, name)
    if find_spec(f"vero.api.{name}"):
        return import_module(f"vero.api.{name}")
    raise AttributeError(f"module 'vero.api' has no attribute '{name}'")
