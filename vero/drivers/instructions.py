"""An optimizer's instructions: a template, filled with facts that the disclosure policy allows."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from vero.campaign.attempts import attempts_of, most_telling
from vero.campaign.commits import Commits
from vero.campaign.disclosure import ResultsView
from vero.campaign.evaluation import plan_of
from vero.campaign.inheritance import Lesson, inheritance_of, notes_of
from vero.campaign.shares import team_of
from vero.campaign.verdict import budget_lines
from vero.engine.must_pass import must_pass_tasks
from vero.engine.plan import Plan
from vero.gateway.models import agent_choices
from vero.records.agent import Resource
from vero.records.frozen import Frozen
from vero.records.goal import DEFAULT_MARGIN, GoalName, Measure
from vero.store.store import Store
from vero.store.tables import Campaign
from vero.system.errors import VeroError, suggest
from vero.system.home import content_folder

DEFAULT_TEMPLATE = "evidence-based"
LARGEST_TEMPLATE = 200_000
MOST_TRIED, MOST_NOTES = 20, 20


class TeamBrief(Frozen):
    """What one of several optimizers is told of the others."""

    you: str
    others: tuple[str, ...]
    rounds: bool
    """Whether vero runs them, in rounds."""
    round: int
    start: str
    tried: tuple[str, ...]

    @classmethod
    def of(cls, store: Store, campaign: Campaign, name: str) -> "TeamBrief":
        team, attempts = team_of(store, campaign), attempts_of(store, campaign)
        return cls(
            you=name,
            others=tuple(member.name for member in team.members if member.name != name),
            rounds=campaign.optimizer is not None,
            round=team.round,
            start=team.member(name).start[:10],
            tried=tuple(each.line for each in most_telling(attempts, MOST_TRIED)) if attempts[1:] else (),
        )


class TemplateVariables(Frozen):
    agent: str
    command: str
    entry: str | None = None
    editable: tuple[str, ...] | None
    resources: dict[str, Resource]
    model: str | None
    models: tuple[str, ...] = ()
    """`model`, then those of `--allow-model`, each with its price."""
    embedding_model: str | None = None
    suite: str
    description: str
    worktree: str = "the current folder"
    tools: tuple[str, ...] = ()
    shell: str | None = None
    """The command that calls the tools, for a reader who may have no MCP client."""
    observations: str | None = None
    budget: int | None = None
    """The evaluations that are left; None if the owner hides them."""
    resumed: bool = False
    goal: GoalName = "score"
    margin: float = DEFAULT_MARGIN
    ratio_limits: dict[Measure, float] = Field(default_factory=dict)
    """By `cost` and `latency`, how many times the baseline's a winner may use."""
    must_pass: int = 0
    """How many train tasks a commit may not break."""
    chats: bool = False
    spoken: bool = False
    transcription_model: str | None = None
    team: TeamBrief | None = None
    lessons: tuple[Lesson, ...] = ()
    notes: tuple[str, ...] = ()
    """The latest of an earlier campaign's or round's."""

    @classmethod
    def of_plan(cls, plan: Plan) -> "TemplateVariables":
        assert plan.agent
        return cls(
            agent=plan.snapshot.name,
            command=plan.agent.command,
            entry=plan.agent.entry,
            editable=plan.agent.editable,
            resources=plan.agent.resources,
            model=plan.settings.model,
            models=agent_choices(plan.settings),
            embedding_model=plan.settings.embedding_model,
            suite=plan.suite.name,
            description=plan.suite.description or "",
            must_pass=len(must_pass_tasks(plan)),
            spoken=any(task.form_of for task in plan.suite.tasks[:1]),
            transcription_model=plan.settings.transcription_model,
            chats=any(task.messages for task in plan.suite.select("train")),
        )

    @classmethod
    def of(
        cls, store: Store, campaign: Campaign, worktree: str, tools: Iterable[str], observations: str | None
    ) -> "TemplateVariables":
        evaluations = budget_lines(ResultsView(store, campaign).budget(campaign)).get("evaluations")
        return cls.of_plan(plan_of(campaign)).model_copy(
            update={
                "worktree": worktree,
                "editable": Commits(store, campaign).agent.editable,
                "team": TeamBrief.of(store, campaign, store.member) if store.member else None,
                "lessons": inheritance_of(store, campaign).lessons,
                "notes": tuple(
                    notes_of(store, campaign.id)[-MOST_NOTES:] if store.member or campaign.origin else ()
                ),
                "goal": campaign.rules.goal,
                "margin": campaign.rules.margin,
                "ratio_limits": campaign.rules.ratio_limits,
                "tools": tuple(tools),
                "observations": observations,
                "budget": int(evaluations.limit - evaluations.used) if evaluations else None,
                "resumed": store.steps.count(campaign_id=campaign.id, kind=("instructions", "commit")) > 0,
            }
        )


def shipped_templates() -> dict[str, Path]:
    return {path.stem: path for path in sorted((content_folder("optimizers") / "templates").glob("*.md"))}


def render_instructions(template: str, variables: TemplateVariables) -> str:
    """`template` is a shipped one's name, or a file, which may include the shipped parts."""
    from jinja2 import FileSystemLoader, StrictUndefined, TemplateError
    from jinja2.sandbox import SandboxedEnvironment

    shipped = shipped_templates()
    path = shipped.get(template, Path(template))
    if not path.is_file():
        raise VeroError(f"There is no template {template}. {suggest(path.name, shipped)}", "bad_template")
    if path.stat().st_size > LARGEST_TEMPLATE:
        raise VeroError(f"The template {path} is larger than {LARGEST_TEMPLATE:,} bytes.", "bad_template")
    loader = FileSystemLoader([path.parent, content_folder("optimizers") / "templates"], "utf-8-sig")
    jinja = SandboxedEnvironment(
        loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    try:
        return jinja.get_template(path.name).render(dict(variables)).strip() + "\n"
    except (TemplateError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        raise VeroError(
            f"The template {path}{line} cannot be filled: {error}. It is Jinja in UTF-8, and its variables are "
            f"{', '.join(TemplateVariables.model_fields)}.",
            "bad_template",
        ) from None


def shipped_part(name: str) -> str:
    return str(content_folder("optimizers") / "templates" / "parts" / f"{name}.md")
