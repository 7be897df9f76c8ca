"""The flags that `run`, `optimize` and `campaign start` share, declared once."""

import sys
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

if TYPE_CHECKING:
    from vero.records.goal import Goal
    from vero.records.settings import CampaignSettings, RunSettings


def _flag(name: str, metavar: str | None, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, show_default=False)


Agent = Annotated[str, _flag("--agent", "A", "A folder, FOLDER@REV, a built-in agent, or oracle.")]
Suite = Annotated[str, _flag("--suite", "S", "A data file, a suite's folder, or a built-in suite.")]
CampaignAgent = Annotated[str | None, _flag("--agent", "A", "A folder, FOLDER@REV or a built-in agent.")]
CampaignSuite = Annotated[
    str | None, _flag("--suite", "S", "A data file, a suite's folder, or a built-in suite.")
]
As = Annotated[str | None, _flag("--as", "NAME", "Which of the campaign's several optimizers this is.")]
Split = Annotated[Literal["train", "validation", "test", "all"], Option(help="The tasks to run.")]
FailUnder = Annotated[
    float | None, _flag("--fail-under", "X", "Exit 4 unless complete and scoring X or more.")
]
Detach = Annotated[bool, _flag("--detach", None, "Check everything, then go on in the background.")]
DryRun = Annotated[bool, _flag("--dry-run", None, "Estimate cost and time. Spend and store nothing.")]


def _only_in_dry_run(trials: int | None) -> int | None:
    """Typed without --dry-run, it would start the whole run."""
    if any(word.startswith("--pilot") for word in sys.argv) and "--dry-run" not in sys.argv:
        raise BadParameter("it goes with --dry-run.")
    return trials


Pilot = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        callback=_only_in_dry_run,
        help="With --dry-run and no earlier trials: pay for N train tasks, to price the rest.",
    ),
]
Concurrency = Annotated[int | None, _flag("--concurrency", "N", "The most trials at once.")]
MaxCost = Annotated[float | None, _flag("--max-cost", "USD", "A hard cap on all spending.")]
MaxTrials = Annotated[int | None, _flag("--max-trials", "N", "A cap on the number of trials.")]
MaxTokens = Annotated[int | None, _flag("--max-tokens", "N", "A hard cap on all calls' tokens, in and out.")]
MaxTime = Annotated[str | None, _flag("--max-time", "T", "A cap on running time: 90, 45m, 2h.")]
MaxAttempts = Annotated[
    int | None, _flag("--max-attempts", "N", "Until decided: the most attempts at a task (default 5).")
]
Scorer = Annotated[str | None, _flag("--scorer", "K", "In place of the suite's: exact, number, …")]
Cutoff = Annotated[
    str | None, _flag("--cutoff", "DATE", "The model's training cutoff: later tasks are not contaminated.")
]
JudgeModel = Annotated[str | None, _flag("--judge-model", "M", "For judges (default: --model).")]


def run_flags(
    model: Annotated[
        str | None, _flag("--model", "M", "provider/model, local/NAME or mock/synthetic.")
    ] = None,
    command: Annotated[
        str | None, _flag("--command", "CMD", "Starts the agent, in place of agent.toml's.")
    ] = None,
    entry: Annotated[
        str | None, _flag("--entry", "FILE:FUNCTION", "A function to call, in place of a command.")
    ] = None,
    route: Annotated[
        str | None, _flag("--route", "PATH", "The command starts an HTTP service: post tasks here.")
    ] = None,
    scorer: Scorer = None,
    limit: Annotated[int | None, _flag("--limit", "N", "Use a fixed, seeded subset of N tasks.")] = None,
    repeat: Annotated[int, _flag("--repeat", "N", "Attempts at each task (default 1).")] = 1,
    concurrency: Concurrency = None,
    timeout: Annotated[float | None, _flag("--timeout", "SECONDS", "For each trial (default 300).")] = None,
    memory: Annotated[int | None, _flag("--memory", "MB", "For each trial (default 2048).")] = None,
    disk: Annotated[int | None, _flag("--disk", "MB", "For each trial (default 1024).")] = None,
    sandbox: Annotated[
        str, _flag("--sandbox", "NAME", "auto (default), bubblewrap, docker, e2b or local.")
    ] = "auto",
    image: Annotated[str | None, _flag("--image", "I", "Run trials in this container image.")] = None,
    no_warm: Annotated[bool, _flag("--no-warm", None, "Start a new interpreter for each trial.")] = False,
    network: Annotated[bool, _flag("--network", None, "Open the network to the agent.")] = False,
    allow_host: Annotated[
        list[str] | None, _flag("--allow-host", "H", "Open a host, or 127.0.0.1:PORT, to it; repeatable.")
    ] = None,
    env: Annotated[
        list[str] | None, _flag("--env", "NAME", "Pass it this variable, as a secret; repeatable.")
    ] = None,
    effort: Annotated[
        str | None, _flag("--effort", "E", "Reasoning: low, medium, high or extra-high.")
    ] = None,
    price: Annotated[
        str | None, _flag("--price", "IN,OUT", "The model's dollars per million tokens.")
    ] = None,
    max_cost: MaxCost = None,
    max_trials: MaxTrials = None,
    max_tokens: MaxTokens = None,
    max_time: MaxTime = None,
    max_trial_cost: Annotated[float | None, _flag("--max-trial-cost", "USD", "A cap for each trial.")] = None,
    only_missing: Annotated[
        bool, _flag("--only-missing", None, "Reuse earlier trials that are still fresh.")
    ] = False,
    reuse_calls: Annotated[
        bool, _flag("--reuse-calls", None, "Answer repeated calls with stored replies.")
    ] = False,
    judge_model: JudgeModel = None,
    no_judges: Annotated[bool, _flag("--no-judges", None, "Leave out optional model judges.")] = False,
    executor: Annotated[str, _flag("--executor", "NAME", "local (default) or ray.")] = "local",
    allow_model: Annotated[
        list[str] | None, _flag("--allow-model", "M", "One more that the agent may ask for; repeatable.")
    ] = None,
    embedding_model: Annotated[
        str | None, _flag("--embedding-model", "M", "Default: the one that the agent names.")
    ] = None,
    transcription_model: Annotated[
        str | None, _flag("--transcription-model", "M", "Turns the agent's audio into text.")
    ] = None,
    model_price: Annotated[
        list[str] | None, _flag("--model-price", "M=IN,OUT", "--price for another model; repeatable.")
    ] = None,
    cutoff: Cutoff = None,
) -> "RunSettings":
    return _settings("RunSettings", locals())  # type: ignore[no-any-return]


def resume_flags(
    concurrency: Concurrency = None,
    max_cost: MaxCost = None,
    max_trials: MaxTrials = None,
    max_tokens: MaxTokens = None,
    max_time: MaxTime = None,
) -> "RunSettings":
    return _settings("RunSettings", locals())  # type: ignore[no-any-return]


GoalName = Annotated[
    Literal["score", "cost", "latency"],
    Option("--goal", help="What is better: a higher score, or as good and cheaper, or as good and faster."),
]
Margin = Annotated[
    float | None, _flag("--margin", "X", "The score that --goal cost or latency may lose (default 0.03).")
]
MaxCostRatio = Annotated[
    float | None, _flag("--max-cost-ratio", "X", "A trial may cost at most X times the baseline's.")
]
MaxLatencyRatio = Annotated[
    float | None, _flag("--max-latency-ratio", "X", "A trial may take at most X times as long.")
]


def goal_flags(
    goal: GoalName = "score",
    margin: Margin = None,
    max_cost_ratio: MaxCostRatio = None,
    max_latency_ratio: MaxLatencyRatio = None,
) -> "Goal":
    return _settings("Goal", locals())  # type: ignore[no-any-return]


def campaign_flags(
    budget: Annotated[int, _flag("--budget", "N", "Evaluations: each is one commit on one split.")],
    limits: Annotated[
        list[str] | None,
        _flag("--cap", "[SPLIT.]WHAT=N", "A further cap, as in train.evaluations=4; repeatable."),
    ] = None,
    goal: GoalName = "score",
    margin: Margin = None,
    max_cost_ratio: MaxCostRatio = None,
    max_latency_ratio: MaxLatencyRatio = None,
    holdout: Annotated[Literal["all", "winner"], Option(help="The commits to score on test.")] = "all",
    probes: Annotated[int, _flag("--probes", "N", "Runs on up to 3 train tasks that use no evaluation.")] = 5,
    hide_budget: Annotated[
        bool, _flag("--hide-budget", None, "Do not tell the optimizer its budget.")
    ] = False,
    racing: Annotated[bool, Option(help="Stop a validation run that cannot win.")] = True,
    reuse: Annotated[bool, Option(help="Reuse the replies to an earlier commit's calls.")] = True,
    until_decided: Annotated[
        bool,
        _flag("--until-decided", None, "Score on test in batches, and stop once the verdict is settled."),
    ] = False,
    max_attempts: MaxAttempts = None,
    parallel: Annotated[
        int | None, _flag("--parallel", "N", "N of each optimizer at once, each in its own worktree.")
    ] = None,
    continues: Annotated[
        str | None, _flag("--from", "ID", "Start from this campaign's winner, with what it learned.")
    ] = None,
) -> "CampaignSettings":
    return _settings("CampaignSettings", locals())  # type: ignore[no-any-return]


Template = Annotated[
    str | None,
    _flag(
        "--template", "T", "evidence-based (default), minimal, cookbook-reasoning, tool-centric, or a file."
    ),
]
Observe = Annotated[
    Literal["tools", "files"] | None,
    _flag("--observe", None, "Show results by tools (default) or as JSON files."),
]


def optimizer_flags(
    template: Template = None,
    observe: Observe = None,
    optimizer_command: Annotated[
        str | None, _flag("--optimizer-command", "CMD", "The program that `--optimizer command` runs.")
    ] = None,
    optimizer_client: Annotated[
        str | None, _flag("--optimizer-client", "PATH", "Claude Code or Codex, if not on the PATH.")
    ] = None,
    optimizer_mounts: Annotated[
        list[str] | None,
        _flag("--optimizer-mount", "PATH", "Show it a file or folder, read-only; repeatable."),
    ] = None,
    optimizer_max_steps: Annotated[
        int | None, _flag("--optimizer-max-steps", "N", "Its model calls (default 300).")
    ] = None,
    optimizer_max_cost: Annotated[
        float | None, _flag("--optimizer-max-cost", "USD", "A cap on its own spending.")
    ] = None,
    optimizer_timeout: Annotated[
        float | None, _flag("--optimizer-timeout", "SECONDS", "Its time (default 6 hours).")
    ] = None,
    optimizer_price: Annotated[
        str | None, _flag("--optimizer-price", "IN,OUT", "Its model's dollars per million tokens.")
    ] = None,
    optimizer_option: Annotated[
        list[str] | None,
        _flag("--optimizer-option", "KEY=VALUE", "Any other, as in web=true or gepa.seed=2; repeatable."),
    ] = None,
) -> dict[str, Any]:
    given = {
        name.removeprefix("optimizer_"): value for name, value in locals().items() if value not in (None, [])
    }
    from vero.system.config import parse_option

    return dict(map(parse_option, given.pop("option", ()))) | given


def _settings(class_name: str, flags: dict[str, Any]) -> Any:
    from vero.records import settings
    from vero.system.config import validate

    given = {name: value for name, value in flags.items() if value is not None}
    if caps := given.get("limits"):
        given["limits"] = [validate(settings.BudgetLimit, cap, f"--cap {cap}") for cap in caps]
    return validate(getattr(settings, class_name), given, "Flags")
