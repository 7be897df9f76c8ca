"""Studies whose campaigns have several optimizers, or continue another campaign."""

import pytest

from tests.studies.test_running import GRID, LEARNS, set_up
from vero.drivers.registry import members_of
from vero.reports.study_tables import flat_rows, tables_of
from vero.studies.grid import load_grid
from vero.system.errors import VeroError


def test_a_template_goes_only_to_the_members_that_read_instructions(study_file, tmp_path):
    set_up(tmp_path, LEARNS)
    entry = 'optimizers = [{ optimizer = ["search", "vero-default"] }]\n'
    cells = load_grid(study_file(f'{GRID}{entry}templates = ["minimal", "tool-centric"]\nbudgets = 4')).cells
    assert [cell.place.method for cell in cells] == [
        "search + vero-default, minimal",
        "search + vero-default, tool-centric",
    ]
    assert [each.options.get("template") for each in members_of(cells[0].optimizer)] == [None, "minimal"]


def test_a_study_says_who_made_each_winner_and_another_continues_from_it(run, store, tmp_path):
    set_up(tmp_path, LEARNS, (2, 1, 1))
    rules = 'optimizers = "search"\n[campaign]\nparallel = 2\n'
    with pytest.raises(VeroError, match="an evaluation for each"):
        run(f"{GRID}{rules}budget = 1")
    study = run(f"{GRID}{rules}budget = 2")
    (cell,) = study.cells
    assert cell.winner_by in [each.name for each in cell.optimizers] == ["search-1", "search-2"]
    assert sum(row["won"] for row in flat_rows(study) if row["row"] == "optimizer") == 1
    assert "made the winner" in str(tables_of(study))
    (later,) = run('suites = "tasks.jsonl"\noptimizers = "search"\n[campaign]\nbudget = 1\nfrom = "c1"').cells
    assert (later.place.agent, later.baseline, store.campaigns.get(later.id).origin.uid) == (
        "the winner of c1",
        1,
        store.campaigns.get("c1").uid,
    )
