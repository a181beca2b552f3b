"""Where a page is served."""

import ipaddress
import os
import re
import secrets
import socket
import sys
import webbrowser
from contextlib import suppress

from evorl.spec.errors import EvorlError
from evorl.spec.record import Record

LOOPBACK = "127.0.0.1"
PORTS_TRIED = 50


class Address(Record):
    host: str
    port: int
    token: str | None = None  # on any address but loopback
    opens_browser: bool = False

    @classmethod
    def free(cls, typed: str | None, usual_port: int, opens_browser: bool = False) -> "Address":
        """From `HOST`, `PORT` or `HOST:PORT`. With no port, the first free one from the usual."""
        text = (typed or "").strip().removeprefix("http://").rstrip("/")
        match = re.fullmatch(
            r"([\w.-]*):?()|([\w.-]*):(\d{1,5})", f":{text}" if text.isdecimal() else text
        )
        if not match or not 0 < int(match[4] or 1) < 65536:
            raise EvorlError(f"{typed!r} is not an address such as {LOOPBACK}:{usual_port}.")
        host = (match[1] or match[3] or LOOPBACK).lower().replace("localhost", LOOPBACK)
        for port in [int(match[4])] if match[4] else range(usual_port, usual_port + PORTS_TRIED):
            try:
                socket.create_server((host, port)).close()
            except OSError as error:
                cause = (
                    os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
                )
                continue
            token = None if is_loopback(host) else secrets.token_urlsafe(24)
            return cls(host=host, port=port, token=token, opens_browser=opens_browser)
        raise EvorlError(f"Cannot serve a page on {host}:{port}: {cause}.")

    @property
    def url(self) -> str:
        host = socket.gethostname() if self.host == "0.0.0.0" else self.host
        return f"http://{host}:{self.port}/" + f"?token={self.token}" * bool(self.token)

    def show(self) -> None:
        """With no desktop, a text browser would take over the terminal."""
        has_desktop = os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"} or sys.platform == "darwin"
        if self.opens_browser and has_desktop and sys.stdout.isatty():
            webbrowser.open(self.url)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
