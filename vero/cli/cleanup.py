"""Commands that delete results and free disk space."""

from typing import TYPE_CHECKING, Annotated

import typer

from vero import api
from vero.cli.frame import Json, group
from vero.cli.output import print_json, print_table, say, with_progress
from vero.system.text import first_few

if TYPE_CHECKING:
    from vero.api.maintenance import Space

commands = group()
_ONE = {"sandboxes": "sandbox"}


@commands.command()
def delete(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Experiments, campaigns or studies.")],
    as_json: Json = False,
) -> None:
    """Remove experiments, campaigns or studies for good, and free their space.

    \b
    A campaign or a study goes with its experiments. Test tasks that they ran still count as
    exposed. `vero export` keeps a copy first. Examples:
      vero delete e12
      vero delete c1 s2
    """
    done = with_progress(api.maintenance.delete, *ids)
    if as_json:
        print_json(done)
        return
    say(f"Deleted {first_few(done.deleted, 12)}, and freed {_size(sum(done.freed.values()))}.")
    _say_kept(done)


@commands.command()
def gc(
    caches: Annotated[
        bool,
        typer.Option("--caches", help="Also remove the images, volumes and E2B templates that vero made."),
    ] = False,
    show_cache: Annotated[
        bool,
        typer.Option("--show-cache", help="Also measure the environments and models that projects share."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what takes the space, and remove what is no longer needed.

    \b
    That is what dead runs left, closed campaigns' worktrees, unused artifacts and commits, and
    partial exports. Running work, results and edits that are in no commit stay. Examples:
      vero gc
      vero gc --caches --show-cache
    """
    done = with_progress(api.maintenance.collect_garbage, caches, show_cache)
    if as_json:
        print_json(done)
        return
    parts = [part for part in done.space | done.freed if done.space.get(part) or done.freed.get(part)]
    if parts:
        rows = ((part, _size(done.space.get(part, 0)), _size(done.freed.get(part, 0))) for part in parts)
        print_table(("part", "takes", "freed"), rows)
    removed = [
        f"{n} {_ONE.get(kind, kind[:-1]) if n == 1 else kind}" for kind, n in done.removed.items() if n
    ]
    if freed := sum(done.freed.values()):
        removed.append(f"{_size(freed)} of unused files")
    say(f"Removed {', '.join(removed)}." if removed else "There was nothing to remove.")
    _say_kept(done)
    if done.skipped:
        say(done.skipped)


def _say_kept(space: "Space") -> None:
    for reason in space.kept:
        say(reason, "yellow")


def _size(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)
