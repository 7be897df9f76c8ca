"""Ends the sandboxes that dead processes left in E2B, and deletes vero's templates.

Run as a program with a runner's name, it ends all that the runner left.
"""

import asyncio
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from e2b import AsyncSandbox, AsyncTemplate, SandboxQuery

from vero.sandbox.e2b.service import OURS, RUNNER, call
from vero.sandbox.e2b.templates import PREFIX
from vero.system.errors import VeroError
from vero.system.processes import is_alive

_TEMPLATE = re.compile(rf"(.*/)?{PREFIX}(image|machine)-[0-9a-f]{{32}}")
_ROUNDS, _PAUSE_SECONDS = 3, 2.0


async def _listed(what: str, pages: Any) -> list[Any]:
    found = []
    while pages.has_next:
        found += await call(f"list {what}", pages.next_items)
    return found


async def _end_sandboxes(unwanted: Callable[[str], bool]) -> tuple[int, int]:
    """How many it ended, and how many it left."""
    sandboxes = await _listed("sandboxes", AsyncSandbox.list(SandboxQuery(metadata=OURS)))
    chosen = [it.sandbox_id for it in sandboxes if RUNNER in it.metadata and unwanted(it.metadata[RUNNER])]
    ended = [await call("end a sandbox", partial(AsyncSandbox.kill, each)) for each in chosen]
    return sum(ended), len(sandboxes) - len(chosen)


async def sweep(caches: bool) -> Counter[str]:
    """Counts what it removed, by kind. Another machine's sandboxes may be in use, and end with their leases."""
    ended, in_use = await _end_sandboxes(lambda runner: not is_alive(runner))
    removed = Counter(sandboxes=ended)
    if caches and in_use:
        raise VeroError("A run is using E2B, and needs its templates. Try again when it has ended.", "busy")
    for template in await _listed("templates", AsyncTemplate.list()) if caches else ():
        if any(map(_TEMPLATE.fullmatch, template.names)):
            removed["templates"] += await call(
                "delete a template", partial(AsyncTemplate.delete, template.template_id)
            )
    return removed


async def _clear_up_after(runner: str) -> None:
    # A request that was on its way when the runner died may still start a sandbox.
    for _ in range(_ROUNDS):
        await _end_sandboxes(runner.__eq__)
        await asyncio.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    asyncio.run(_clear_up_after(sys.argv[1]))
