import json
import shutil

import pytest

from tests.support import ROOT
from vero import api
from vero.suites.registry import load_suite
from vero.system.errors import VeroError


def test_a_tier_is_a_suite_of_its_own_with_the_splits_of_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("VERO_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "clone" / "tasks" / "v1"
    shutil.copytree(
        ROOT / "bench_suites" / "small-fixes", folder, ignore=shutil.ignore_patterns("suite.toml")
    )
    splits = {task.id: task.split for task in load_suite(str(folder)).tasks}
    for task in load_suite(str(folder)).tasks:
        task.folder.rename(folder / task.id)
    ids = sorted(splits)
    lists = {"full": ids[:5], "micro": ids[1:3], "diamond": ids[5:], "large": ["gone"]}
    (folder / "suite.json").write_text(json.dumps(lists))
    with pytest.raises(VeroError, match=r"fetch vulcanbench-v1/micro`\.$"):
        load_suite("vulcanbench-v1/micro")

    assert "carbyne" in api.suites.fetch("vulcanbench-v1/micro", tmp_path / "clone").parts

    for name, key in (("", "full"), ("/micro", "micro"), ("/diamond", "diamond")):
        suite = load_suite(f"vulcanbench-v1{name}")
        assert {task.id: task.split for task in suite.tasks} == {each: splits[each] for each in lists[key]}
    for tier, cause in (("large", "not there: gone"), ("rust", "no list"), ("micor", "'micro'")):
        with pytest.raises(VeroError, match=cause):
            load_suite(f"vulcanbench-v1/{tier}")
