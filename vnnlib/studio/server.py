"""Serving the page on loopback, to whoever has the address that was printed."""

import secrets
import socket
import webbrowser
from collections.abc import Callable
from typing import Any

import uvicorn
from fastapi import FastAPI
from nicegui import app as nicegui_app
from nicegui import ui
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse

from vnnkit.diagnostics import error
from vnnkit.studio.document.document import Document
from vnnkit.studio.opening import read_file
from vnnkit.studio.session import Session
from vnnkit.studio.tab import Tab
from vnnkit.studio.views.page import build_page

_HOST = "127.0.0.1"


class Guard:
    """Lets a request through only with our Host, no foreign Origin, and the token, in the address or as a cookie."""

    def __init__(self, app: Any, port: int, token: str) -> None:
        self._app, self._token, self._cookie = app, token, f"vnnkit-{port}"
        self._hosts = (f"{_HOST}:{port}", f"localhost:{port}")

    def _allows(self, request: HTTPConnection) -> bool:
        host, offered = (
            request.headers.get("host"),
            request.query_params.get("token") or request.cookies.get(self._cookie, ""),
        )
        is_ours = host in self._hosts and request.headers.get("origin", f"http://{host}") == f"http://{host}"
        return is_ours and secrets.compare_digest(offered.encode(), self._token.encode())

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def guarded(message: Any) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.append("set-cookie", f"{self._cookie}={self._token}; HttpOnly; SameSite=Strict; Path=/")
                headers.update({"x-frame-options": "DENY", "referrer-policy": "same-origin"})
            await send(message)

        if scope["type"] == "lifespan" or self._allows(HTTPConnection(scope)):
            await self._app(scope, receive, guarded)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse("Open the address that `vnnkit studio` printed.", 403)(scope, receive, send)


def serve(model: str | None, query: str | None, port: int, browser: bool, announce: Callable[[str], None]) -> None:
    """Until Ctrl-C. A port of 0 stands for any free one."""
    document = Document()
    for path in filter(None, (model, query)):
        document = read_file(path).into(document)
    try:
        listener = socket.create_server((_HOST, port))
    except (OSError, OverflowError) as fault:
        raise error("bad-argument", f"cannot listen on the port {port}: {fault}") from None
    session, token = Session(document), secrets.token_urlsafe(24)
    latest = Tab(session)

    def open_tab() -> None:
        """A page that is reloaded looks where the last one did."""
        nonlocal latest
        latest = Tab(session, like=latest)
        build_page(latest)

    port, app = listener.getsockname()[1], FastAPI(openapi_url=None)
    ui.run_with(
        app, root=open_tab, title="vnnkit studio", favicon="🛡️", show_welcome_message=False, reconnect_timeout=30
    )
    # A server that is terminated shuts the app down, but never returns.
    nicegui_app.on_shutdown(session.close)
    announce(address := f"http://{_HOST}:{port}/?token={token}")
    if browser:
        webbrowser.open(address)
    configuration = uvicorn.Config(Guard(app, port, token), log_level="error", timeout_graceful_shutdown=1)
    try:
        uvicorn.Server(configuration).run([listener])
    finally:
        session.close()
