"""Fills templates. Whatever a task, an agent or a user wrote comes out as text, in HTML and in Markdown."""

import re
from collections.abc import Callable
from functools import cache
from inspect import getmembers, isfunction
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from vero.analysis import formatting
from vero.records.suite import SPLITS
from vero.reports import charts, goal_wording, team_wording, wording, work_wording
from vero.reports.check_wording import check_sentences
from vero.reports.group_tables import group_table
from vero.reports.notes import by_trial, rating_word
from vero.reports.study_tables import constants, tables_of
from vero.reports.voice_tables import audio_url, voice_tables
from vero.system.text import clip, first_few, printable

STATIC = Path(__file__).parent / "static"

_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>#|~&!@$]|(?<=\w):(?=//)|(?<=www)\.")


def render_html(template: str, **values: Any) -> str:
    return _environment(html=True).get_template(f"{template}.html").render(values)


def render_markdown(template: str, **values: Any) -> str:
    return _environment(html=False).get_template(f"{template}.md").render(values)


@cache
def _environment(html: bool) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=html,
        undefined=StrictUndefined,
        finalize=_unless_markup(printable if html else _markdown_text),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for module in (formatting, wording, team_wording, goal_wording, work_wording):
        environment.filters |= dict(getmembers(module, isfunction))
    for draw in (charts.commits_chart, charts.cost_chart, charts.frontier_chart, charts.score_bar):
        environment.filters[draw.__name__] = lambda *values, draw=draw: Markup(draw(*values))
    environment.filters |= {
        "clip": clip,
        "by_trial": by_trial,
        "rating_word": rating_word,
        "check_sentences": check_sentences,
        "first_few": first_few,
        "constants": constants,
        "group_table": group_table,
        "voice_tables": voice_tables,
        "audio_url": audio_url,
        "tables": tables_of,
        "plots": lambda study: map(Markup, charts.plots_of(study).values()),
        "fenced": _fenced,
    }
    environment.globals |= {
        "SPLITS": SPLITS,
        "STALE_RANK": wording.STALE_RANK,
        "query": _query,
        "zip": zip,
        "stylesheet": _stylesheet,
    }
    return environment


def _unless_markup(make_safe: Callable[[str], str]) -> Callable[[object], object]:
    return lambda value: (
        value if isinstance(value, Markup) else make_safe("" if value is None else str(value))
    )


def _markdown_text(text: str) -> str:
    """One line in which nothing is a tag, a link, a mention or a table's edge."""
    return _MARKDOWN.sub(lambda match: f"&#{ord(match[0])};", re.sub(r"\s+", " ", printable(text)))


def _fenced(text: str, language: str = "") -> Markup:
    """A code block whose fence is longer than any inside it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return Markup(f"{fence}{language}\n{printable(text)}\n{fence}")


def _query(**values: object) -> str:
    return "?" + urlencode({key: value for key, value in values.items() if value not in (None, False)})


def _stylesheet() -> Markup:
    return Markup("".join((STATIC / name).read_text(encoding="utf-8") for name in ("vero.css", "work.css")))
