"""The dashboard's server. Each page is HTML at its path, and JSON at the same path under /api."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import BaseModel
from pydantic_core import to_json

from vero.api.reports import LiveResults
from vero.records.flag import Flag
from vero.reports.pages import Pages
from vero.reports.rendering import STATIC, render_html
from vero.system.errors import VeroError
from vero.system.text import host_secrets, redact
from vero.web import campaign_routes, result_routes
from vero.web.actions import ACTIONS
from vero.web.downloads import add_downloads
from vero.web.forms import FieldErrors, Forms
from vero.web.guard import HEADERS, Guard, cookie_name, offers_token
from vero.web.query import Query, query_of

MAX_BODY_BYTES = 100_000
PAGES = result_routes.PAGES | campaign_routes.PAGES

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "sealed": 403,
    "not_found": 404,
    "already_running": 409,
    "store": 503,
}


@dataclass(frozen=True)
class Dashboard:
    results: LiveResults
    guard: Guard
    flags_of: Callable[[str], list[Flag]] | None = None
    """The flags of a command. Without it there are no forms."""

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guarded], client_max_size=MAX_BODY_BYTES)
        for path, page in {**PAGES, "/": PAGES["/experiments"]}.items():
            for prefix in ("", "/api"):
                app.router.add_get(prefix + path, partial(self._page, *page))
        actions = dict(ACTIONS)
        if self.flags_of:
            forms = Forms(self.results, self.flags_of)
            app.router.add_get("/start/{kind}", partial(self._form, forms))
            actions |= {"/start/{kind}": forms.start, "/start/{kind}/estimate": forms.estimate}
        for path, action in actions.items():
            app.router.add_post(f"/api{path}", partial(self._act, action))
        add_downloads(app.router, self.results)
        app.router.add_static("/static", STATIC)
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self.guard.check(request)
            response = self._sign_in(request) or await handler(request)
        except VeroError as error:
            fields = error.fields if isinstance(error, FieldErrors) else None
            response = self._error(request, _STATUS.get(error.code, 400), error.code, error.message, fields)
        except web.HTTPClientError as error:
            code = error.reason.lower().replace(" ", "_")
            response = self._error(request, error.status, code, f"{error.reason}: {request.path}")
        response.headers.update(HEADERS)
        return response

    def _sign_in(self, request: web.Request) -> web.Response | None:
        """Moves the token from the address to a cookie, so that links can be shared without it."""
        if "token" not in request.query or request.path.startswith("/api") or not self.guard.trusts(request):
            return None
        address = "/" + str(request.rel_url.without_query_params("token")).lstrip("/")
        response = web.Response(status=303, headers={"Location": address})
        response.set_cookie(cookie_name(request), self.guard.token, httponly=True, samesite="Strict")
        return response

    async def _page(
        self, template: str, load: Callable[[Pages, Query], BaseModel], request: web.Request
    ) -> web.Response:
        query = query_of(request)

        def respond() -> web.Response:
            page = load(self.results.pages(query.page), query)
            if request.path.startswith("/api"):
                return _json(page)
            return self._html(request, template, asked=query, **dict(page))

        return await asyncio.to_thread(respond)

    async def _form(self, forms: Forms, request: web.Request) -> web.Response:
        values = await asyncio.to_thread(forms.page, request.match_info["kind"], self.guard.trusts(request))
        return self._html(request, "start", **values)

    async def _act(self, action: Callable[..., object], request: web.Request) -> web.Response:
        try:
            body = json.loads(await request.read() or "{}")
        except (ValueError, RecursionError):
            raise VeroError("The request's body is not JSON.") from None
        return _json(await asyncio.to_thread(action, self.results, body, **request.match_info))

    def _html(self, request: web.Request, template: str, status: int = 200, **values: Any) -> web.Response:
        trusted, url = self.guard.trusts(request), request.rel_url.without_query_params("token")
        values |= {"trusted": trusted, "wrong_token": not trusted and offers_token(request)}
        text = render_html(template, standalone=False, url=url, **values)
        return web.Response(text=text, status=status, content_type="text/html")

    def _error(
        self, request: web.Request, status: int, code: str, message: str, fields: dict[str, str] | None = None
    ) -> web.Response:
        secrets = host_secrets()
        message, fields = (
            redact(message, secrets),
            {name: redact(text, secrets) for name, text in (fields or {}).items()},
        )
        if request.path.startswith("/api"):
            return _json(
                {"error": {"code": code, "message": message, **({"fields": fields} if fields else {})}},
                status,
            )
        return self._html(request, "error", status, code=code, message=message)


def _json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=to_json(value, bytes_mode="base64"), status=status, content_type="application/json"
    )


async def serve(dashboard: Dashboard, host: str, port: int, on_listening: Callable[[int], None]) -> None:
    runner = web.AppRunner(dashboard.application(), access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise VeroError(
                f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port."
            ) from None
        on_listening(runner.addresses[0][1])
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
