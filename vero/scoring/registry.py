"""The scorers, by the name that `--scorer` and `suite.toml` give."""

from typing import Any

from vero.records.suite import ScorerSpec
from vero.scoring.protocol import Scorer
from vero.system.plugins import PluginRegistry

COMBINED = "combined"

SCORERS = PluginRegistry(
    "scorer",
    "vero.scorers",
    {
        "exact": "vero.scoring.text:Exact",
        "number": "vero.scoring.number:Number",
        "choice": "vero.scoring.choice:Choice",
        "math": "vero.scoring.maths:Math",
        "f1": "vero.scoring.overlap:F1",
        "spoken": "vero.scoring.spoken:Spoken",
        "gaia": "vero.scoring.text:Gaia",
        "contains": "vero.scoring.text:Contains",
        "regex": "vero.scoring.text:Regex",
        "json": "vero.scoring.json_fields:Json",
        "table": "vero.scoring.table:Table",
        "code": "vero.scoring.code:Code",
        "judge": "vero.scoring.judge:Judge",
        "rubric": "vero.scoring.rubric:Rubric",
        "command": "vero.scoring.command:CommandScorer",
        "promptfoo": "vero.scoring.promptfoo.scorer:Promptfoo",
        "python": "vero.scoring.command:PythonScorer",
        COMBINED: "vero.scoring.combined:Combined",
    },
)

REVISIONS = {
    **dict.fromkeys(("exact", "number", "choice", "math", "f1", "gaia", "contains", "regex"), 2),
    **dict.fromkeys(("table", "code", "judge", "rubric", "repository", "swe-bench"), 2),
}
"""Raise a scorer's revision when a change may give a stored answer another score. One that is not listed is at 1."""


def revision_of(spec: ScorerSpec) -> int:
    """That of combined scorers rises with each of theirs."""
    parts: Any = spec.options["parts"] if spec.kind == COMBINED else [{"kind": spec.kind}]
    return 1 + sum(REVISIONS.get(part["kind"], 1) - 1 for part in parts)


def make_scorer(spec: ScorerSpec) -> Scorer:
    scorer: Scorer = SCORERS.load(spec.kind)(spec)
    return scorer
