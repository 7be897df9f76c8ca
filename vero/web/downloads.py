"""Reports as files to save: the same as `vero report` and `vero replay` write."""

import asyncio
from functools import partial

from aiohttp import web

from vero.api import notes
from vero.api.reports import LiveResults
from vero.reports.files import Format, encoded
from vero.web.query import query_of

_TYPES: dict[Format, str] = {
    "html": "text/html",
    "md": "text/markdown",
    "json": "application/json",
    "csv": "text/csv",
}
_PAGES = ("/experiments/{name}", "/campaigns/{name}", "/studies/{name}", "/compare")


def add_downloads(router: web.UrlDispatcher, results: LiveResults) -> None:
    for kind in _TYPES:
        for page in _PAGES:
            router.add_get(f"{page}/report.{kind}", partial(_report, results, kind))
    router.add_get("/experiments/{name}/replay.html", partial(_replay, results))
    router.add_get("/experiments/{name}/cases.jsonl", partial(_cases, results))
    router.add_get("/campaigns/{name}/winner.patch", partial(_patch, results))


async def _report(results: LiveResults, kind: Format, request: web.Request) -> web.Response:
    query = query_of(request)
    name, other = (query.name, None) if query.name else (query.a, query.b)

    def respond() -> web.Response:
        report = results.report(name, other, by=query.by, tasks=kind == "csv")
        return _file(report.render(kind), report.name, kind)

    return await asyncio.to_thread(respond)


async def _replay(results: LiveResults, request: web.Request) -> web.Response:
    def respond() -> web.Response:
        report = results.replay(request.match_info["name"])
        return _file(report.render("html"), f"{report.name}-replay", "html")

    return await asyncio.to_thread(respond)


async def _cases(results: LiveResults, request: web.Request) -> web.Response:
    text = await asyncio.to_thread(notes.cases_file, results.pages().view, request.match_info["name"])
    return _attachment(text.encode(), request, "-cases.jsonl")


async def _patch(results: LiveResults, request: web.Request) -> web.Response:
    return _attachment(
        await asyncio.to_thread(results.pages().patch, request.match_info["name"]), request, ".patch"
    )


def _attachment(data: bytes, request: web.Request, ending: str) -> web.Response:
    name = "".join(filter(str.isalnum, request.match_info["name"]))
    return web.Response(body=data, headers={"Content-Disposition": f'attachment; filename="{name}{ending}"'})


def _file(text: str, name: str, kind: Format) -> web.Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{kind}"'}
    return web.Response(body=encoded(text, kind), content_type=_TYPES[kind], charset="utf-8", headers=headers)
