"""Tells the user when their git would commit vero's database. Rule 8 keeps vero out of their ignore files."""

from vero.records.home import DATABASE_PATTERN, Home
from vero.records.progress import Progress
from vero.versioning.command import Git, GitFailed


def mention_untracked_database(home: Home, progress: Progress) -> None:
    """Once for each home."""
    in_repository = any((folder / ".git").exists() for folder in (home.root, *home.root.parents))
    if (
        not (in_repository and home.database.exists())
        or (checked := home.folder() / "ignore-checked").exists()
    ):
        return
    checked.touch()
    try:
        untracked = Git(home.root, private=False).names(
            "ls-files", "-z", "--others", "--exclude-standard", "--", home.database.name
        )
    except GitFailed:
        return
    if untracked:
        progress.say(
            f"git does not ignore {home.database}, which holds answers to held-out tasks. Add the line "
            f"{DATABASE_PATTERN} to your .gitignore, or set VERO_HOME to a folder outside the repository."
        )
