"""A web application that serves our files, and only to our own pages."""

import ipaddress
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from evorl.spec.errors import EvorlError
from evorl.web.address import Address, is_loopback

STATIC = Path(__file__).with_name("static")
MAX_REQUEST_BYTES = 4 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def new_site(address: Address, page: str) -> web.Application:
    cookie, files = f"evorl-{address.port}", {it.name: it for it in STATIC.iterdir()}

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := _stranger(request, address):
            raise web.HTTPForbidden(text=problem)
        if address.token:
            given = request.query.get("token") or request.cookies.get(cookie, "")
            if not secrets.compare_digest(ascii(given), ascii(address.token)):
                raise web.HTTPForbidden(text="Open the link that evorl printed, with its token.")
            if "token" in request.query and request.path == "/":  # so that no history keeps it
                answer = web.Response(status=303, headers={"Location": "/"})
                answer.set_cookie(cookie, address.token, httponly=True, samesite="Lax")
                return answer
        try:
            return await handler(request)
        except EvorlError as error:
            raise web.HTTPBadRequest(text=str(error).encode(errors="replace").decode()) from None

    async def file(request: web.Request) -> web.FileResponse:
        if (name := request.match_info.get("name", page)) not in files:
            raise web.HTTPNotFound
        return web.FileResponse(files[name])

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    site = web.Application(middlewares=[guard], client_max_size=MAX_REQUEST_BYTES)
    site.add_routes([web.get("/", file), web.get("/static/{name}", file)])
    site.on_response_prepare.append(add_headers)
    return site


@asynccontextmanager
async def serving(site: web.Application, address: Address) -> AsyncIterator[None]:
    runner = web.AppRunner(site, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise EvorlError(
                f"Cannot serve a page on {address.host}:{address.port}: {error.strerror}."
            ) from None
        yield
    finally:
        await runner.cleanup()


def _stranger(request: web.Request, address: Address) -> str:
    """Another site can point its own name at this machine, or have a browser send us requests."""
    named = request.headers.get("Host", "")
    if not _is_our_name(named.lower().rsplit(":", 1)[0].strip("[]"), address):
        return "This page is not served under that host name."
    is_a_visit = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    is_from_elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none")
    is_foreign = request.headers.get("Origin", f"http://{named}") != f"http://{named}"
    return "Other sites may not use this page." * (
        is_foreign or (is_from_elsewhere and not is_a_visit)
    )


def _is_our_name(host: str, address: Address) -> bool:
    if is_loopback(host) or not address.token:
        return is_loopback(host)
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    own = socket.gethostname().lower()
    return host in (address.host, own, f"{own}.local")
