"""Who may read the dashboard, and who may write through it."""

import ipaddress
import secrets
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from vero.system.errors import VeroError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
        "media-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Denied(VeroError):
    """Its code is `unauthorized` for want of the token, and `forbidden` for a request from another site."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Guard:
    token: str
    public: bool
    """It listens beyond loopback, so reading needs the token too."""

    def check(self, request: web.Request) -> None:
        # A page elsewhere can point a name of its own at 127.0.0.1; its requests then carry that name.
        if not self.public and not is_loopback(request.url.host or ""):
            raise Denied("This dashboard answers to localhost only.", "forbidden")
        origin = request.headers.get("Origin")
        if origin and urlsplit(origin).netloc != request.host:
            raise Denied("A page from another site may not use this dashboard.", "forbidden")
        private = self.public and not request.path.startswith(
            "/static/"
        )  # The page to sign in on needs these.
        if (private or request.method not in ("GET", "HEAD")) and not self.trusts(request):
            raise Denied(
                "This needs the token. Open the link that `vero serve` printed, or send "
                "`Authorization: Bearer TOKEN`.",
                "unauthorized",
            )

    def trusts(self, request: web.Request) -> bool:
        offered = (
            request.headers.get("Authorization", "").removeprefix("Bearer "),
            request.cookies.get(cookie_name(request), ""),
            request.query.get("token", ""),
        )
        return any(
            secrets.compare_digest(each.encode(errors="replace"), self.token.encode()) for each in offered
        )


def offers_token(request: web.Request) -> bool:
    return "token" in request.query or cookie_name(request) in request.cookies


def cookie_name(request: web.Request) -> str:
    """Browsers share cookies between the ports of one host."""
    return f"vero-token-{request.url.port}"
