"""Removes the commits that no stored result needs from the mirror."""

import shutil
from collections.abc import Collection

from vero.versioning.mirror import Mirror
from vero.versioning.objects import holds


def prune_mirror(
    mirror: Mirror, commits: Collection[str], trees: Collection[str], groups: Collection[str]
) -> None:
    """Keeps these commits and trees, and the commits of these groups. No other process may be using the mirror.

    git only writes one new pack, and this process removes the old files: `git gc` would go on deleting if this
    process were killed, and leaves a lock if it is killed itself.
    """
    git, wanted = mirror.git, {tree for tree in trees if holds(mirror.git, tree)}
    for ref in [path for path in git.folder.glob(f"refs/*/**/{'[0-9a-f]' * 40}") if path.is_file()]:
        if ref.name in commits or str(ref.parent.relative_to(git.folder / "refs")) in groups:
            wanted.add(ref.name)
        else:
            ref.unlink()
    # Refs that someone's `git gc` has packed are all kept.
    wanted.update(git.text("for-each-ref", "--format=%(objectname)").split())
    revisions = "".join(f"{name}\n" for name in sorted(wanted)).encode()
    needed = git.run("rev-list", "--objects", "--no-object-names", "--stdin", stdin=revisions).count(b"\n")
    counts = dict(line.split(": ") for line in git.text("count-objects", "-v").splitlines())
    if needed == int(counts["count"]) + int(counts["in-pack"]) and counts["garbage"] == "0":
        return
    packs = git.folder / "objects" / "pack"
    new = git.text("pack-objects", "--quiet", "--revs", "--window=0", str(packs / "pack"), stdin=revisions)
    # git finds a pack by its index, so that goes first.
    for file in sorted(packs.iterdir(), key=lambda file: file.suffix != ".idx"):
        if file.stem != f"pack-{new}":
            file.unlink(missing_ok=True)
    for loose in git.folder.glob("objects/??"):
        shutil.rmtree(loose)
