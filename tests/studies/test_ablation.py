import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.campaigns import start_campaign
from vero import api
from vero.records.progress import SILENT
from vero.studies.ablation import ablate, reverts_of
from vero.system.errors import VeroError
from vero.versioning.files import File

BEFORE = "FACTOR = 1\n# one\n# two\nSPARE = 0\n# three\nprint(FACTOR * int(input()))\n"
AFTER = "FACTOR = 2\n# one\nimport sys\n# two\nSPARE = 0\n# three\nsys.path\nprint(FACTOR * int(input()))\n"


def test_each_change_gets_its_share_and_a_revert_that_cannot_start_gets_none(store, tmp_path, vero):
    campaign = start_campaign(store, tmp_path, BEFORE, sizes=(1, 1, 5))
    with pytest.raises(VeroError, match="Finish it first"):
        asyncio.run(ablate(store, campaign.row, "hunk", None, False, SILENT))
    campaign.evaluate(AFTER)
    verdict = campaign.finish()
    assert verdict.winner.edits == ["control flow", "parameters"]
    assert [phase.commits for phase in verdict.phases] == [1]

    factor, needed, idle = asyncio.run(ablate(store, campaign.row, "hunk", None, False, SILENT)).changes
    assert (factor.line, factor.edits, factor.contribution, factor.verdict) == (
        1,
        ["parameters"],
        1,
        "better",
    )
    assert (needed.status, needed.contribution) == ("cannot_start", None) and "NameError" in needed.reason
    assert (idle.contribution, idle.verdict, idle.added_cost_usd) == (0, "unclear", 0)

    trials = store.trials.count()
    assert "cannot start" in vero("ablate", "c1").stdout
    (whole,) = asyncio.run(ablate(store, campaign.row, "file", None, False, SILENT)).changes
    assert whole.contribution == verdict.lift
    assert store.trials.count() == trials

    api.maintenance.export_archive(tmp_path / "all.zip")
    deleted = api.delete("c1").deleted
    assert store.experiments.count() == 0
    assert len(api.maintenance.import_archive(tmp_path / "all.zip").added) == len(deleted)
    assert store.experiments.count(cell="the ablation of c2") == 3


lines = st.lists(st.sampled_from([b"a\n", b"b\n", b"c\r\n", b"\xff\n"]), max_size=12).map(b"".join)


@given(lines, lines)
def test_hunks_account_for_the_whole_difference(old, new):
    reverts = list(reverts_of({"f": File(old)}, {"f": File(new)}, "hunk"))
    sizes = [len(revert.files["f"].content) - len(new) for revert in reverts]
    assert sum(sizes) == len(old) - len(new)
    assert bool(reverts) == (old != new)
    assert len(reverts) != 1 or reverts[0].files["f"].content == old


def test_reverting_a_new_file_removes_it_and_a_deleted_one_comes_back():
    old, new = {"a": File(b"1")}, {"b": File(b"2")}
    assert [revert.files for revert in reverts_of(old, new, "hunk")] == [old | new, {}]
