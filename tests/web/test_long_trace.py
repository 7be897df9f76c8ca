import httpx

import vero as api
from tests.gateway.test_long_traces import TALKS
from tests.support import make_agent, make_suite


def test_long_trace_is_shown_a_page_at_a_time_and_is_whole_as_json(
    store, provider, serving, tmp_path, monkeypatch
):
    monkeypatch.setattr("vero.reports.pages.EVENTS", 10)
    agent, suite = make_agent(tmp_path / "agent", TALKS), make_suite(tmp_path / "tasks.jsonl", 1, 0, 0)
    api.run(agent, suite, api.RunSettings(model="openai/test"), home=store.home.root)
    path = f"/experiments/e1/trial?task={store.trials.one().task_id}"
    with serving(store) as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
        first, second = (http.get(f"{path}&page={page}").text for page in (1, 2))
        assert len(http.get(f"/api{path}").json()["trace"]["calls"]) == 4
    assert first.count('class="event ') == 10 and "Page 1 of 2" in first and "page=2" in first
    assert [page.count('class="event model_call') for page in (first, second)] == [3, 1]
    assert 'class="event feedback' in second
