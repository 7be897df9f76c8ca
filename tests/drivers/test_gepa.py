"""The real gepa package, with a scripted model as the one that rewrites."""

import pytest

import vero
from tests.support import make_agent, make_suite
from tools.provider import double, last_text
from vero.drivers.gepa_goal import BEST, Objective, Outcome
from vero.records.goal import Goal
from vero.versioning.mirror import Mirror

TWO_TEXTS = '[resources]\nodd = { file = "odd.txt" }\neven = { file = "even.txt" }\n'
# Fixing `odd` alone breaks task 100, which keeps the baseline among the candidates that GEPA rewrites.
HALVES = """
    n, odd, even = int(input()), open("odd.txt").read() == "fixed", open("even.txt").read() == "fixed"
    right = (even or not odd) if n % 100 == 0 else odd if n % 2 else even
    print(2 * n if right else "half done" if odd or even else 0)
"""
ASKS = """
    import json, os, urllib.request
    messages = [{"role": "user", "content": open("prompt.txt").read() + " " + input()}]
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "any", "messages": messages}).encode(),
        {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"},
    )
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""


def test_rewrites_of_different_resources_are_merged(provider, store, tmp_path):
    def rewrites_only_the_baseline(request):
        text = last_text(request)
        return f"```\n{text.split('```')[1].strip() if 'half done' in text else 'fixed'}\n```"

    provider.reply = rewrites_only_the_baseline
    agent = make_agent(tmp_path / "agent", HALVES, TWO_TEXTS, {"odd.txt": "old", "even.txt": "old"})
    settings = {"model": "openai/test", "holdout": "winner"}
    verdict = vero.optimize(agent, make_suite(tmp_path / "t.jsonl", 4, 3, 1), "gepa", budget=6, **settings)
    assert [(row.message, row.train) for row in verdict.commits[1:]] == [
        ("Rewrite odd", 0.5),
        ("Rewrite even", 0.5),
        ("Merge rewrites of odd, even", 1),
    ]
    assert verdict.winner == verdict.commits[3]


def test_under_a_cost_goal_it_keeps_the_cheaper_text_that_still_works(provider, store, tmp_path):
    rewrites, asked = ["Guess.", "Double it. " * 60, "Double it."], []

    def reply(request):
        if "```" not in (text := last_text(request)):
            return double(request) if "Double" in text else "0"
        asked.append(text)
        return f"```\n{rewrites[min(len(asked), 3) - 1]}\n```"

    provider.reply = reply
    config = '[resources]\nprompt = { file = "prompt.txt" }\n'
    agent = make_agent(tmp_path / "agent", ASKS, config, {"prompt.txt": "Double it, if you please. " * 10})
    settings = {"model": "openai/test", "price": "1,2", "goal": "cost", "holdout": "winner"}
    verdict = vero.optimize(agent, make_suite(tmp_path / "t.jsonl", 2, 2, 2), "gepa", budget=3, **settings)
    assert Mirror(store.home).files(verdict.winner.commit)["prompt.txt"].text == "Double it."
    assert verdict.cost_ratio < 0.5
    assert "becomes cheaper" in asked[0]
    assert "Its cost was" in asked[0]
    assert ["if you please" in text for text in asked[:4]] == [True, True, True, False], (
        "only the last is kept"
    )


def outcomes(*pairs):
    return [Outcome(score, {"cost": cost, "latency": 1.0}) for score, cost in pairs]


@pytest.mark.parametrize(
    ("goal", "must_pass", "worse", "better"),
    [
        ({}, [], [(1, 1), (0, 1)], [(1, 9), (1, 9)]),
        ({}, ["a"], [(0, 1), (1, 1)], [(1, 1), (0, 1)]),
        ({"max_cost_ratio": 2}, [], [(1, 3), (1, 3)], [(0, 1), (0, 1)]),
        ({"max_cost_ratio": 0.5}, [], [(1, 1), (0, 1)], [(1, 0.6), (0, 0.6)]),
        ({"max_cost_ratio": 2}, [], [(1, None), (1, 1)], [(0, 1), (0, 1)]),
        ({"goal": "cost"}, [], [(0, 0), (0, 0)], [(1, 1), (0, 1)]),
        ({"goal": "cost"}, [], [(1, 1), (1, 1)], [(1, 1.2), (0, 0.5)]),
    ],
)
def test_values_rank_candidates_as_the_goal_does(goal, must_pass, worse, better):
    objective = Objective(Goal(**goal), dict(zip("ab", outcomes((1, 1), (0, 1)), strict=True)), must_pass)
    low, high = (objective.values("ab", outcomes(*pairs)) for pairs in (worse, better))
    assert sum(low) < sum(high)
    assert all(0 < value <= BEST for value in low + high)
