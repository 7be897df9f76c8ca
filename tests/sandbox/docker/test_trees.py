import io
import tarfile

import pytest

from tests.support import write_files
from vero.sandbox.supervised.inside import trees


def test_archive_cannot_write_outside_its_root(tmp_path):
    outside, packed = write_files(tmp_path / "outside", {"kept": "mine"}), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, kind in (
            ("r", tarfile.DIRTYPE),
            ("r/link", tarfile.SYMTYPE),
            ("r/link/kept", tarfile.REGTYPE),
            ("r/../outside/kept", tarfile.REGTYPE),
            ("r/pipe", tarfile.FIFOTYPE),
        ):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, str(outside)
            tar.addfile(member)
    packed.seek(0)
    trees.extract(packed, tmp_path / "target")
    assert (outside / "kept").read_text() == "mine"
    assert [path.name for path in (tmp_path / "target").iterdir()] == ["link"]


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [("*.pyc", ["a.py", "cache/b"]), ("cache", ["a.py", "a.pyc"]), ("./cache/", ["a.py", "a.pyc"])],
)
def test_exclusions_match_as_tars_do(tmp_path, pattern, kept):
    write_files(tmp_path, dict.fromkeys(["a.py", "a.pyc", "cache/b"], ""))
    assert [name for name, _ in trees.walk(tmp_path, [pattern]) if (tmp_path / name).is_file()] == kept
