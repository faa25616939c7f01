"""Where the server listens, and whose requests it takes."""

from __future__ import annotations

import ipaddress
import re
import secrets
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gpuacc.errors import InputError
from gpuacc.serve.errors import ApiError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/?#@*A-Z]+")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^\s:\[\]]+))(?::\d*)?")


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    """The name or address to listen on."""
    key: str | None = field(default=None, repr=False)
    origins: Collection[str] = ()
    """The origins of the web pages that may call the server."""

    def __post_init__(self) -> None:
        if self.key is not None and not re.fullmatch(r"[!-~]+", self.key):
            raise InputError("an API key is one or more ASCII letters, digits and signs")
        for origin in self.origins:
            if not _ORIGIN.fullmatch(origin):
                raise InputError(f"{origin!r} is not an origin, such as http://localhost:3000")

    def listen(self, port: int) -> socket.socket:
        """Opens the server's socket. Only a loopback address is opened without a key."""
        try:
            found = socket.getaddrinfo(self.host, port, type=socket.SOCK_STREAM)
            # `localhost` has an IPv6 address too, which fewer clients try.
            family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            if self.key is None and not is_loopback(str(address[0])):
                raise InputError(
                    f"other machines can reach {self.host}, so the server needs a key there; "
                    "set GPUACC_API_KEY, or give --api-key"
                )
            return socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot listen on {self.host}, port {port}: {error}") from None

    def check_host(self, headers: Mapping[str, str]) -> None:
        """On loopback, refuses a page whose site has pointed its own name at this machine."""
        parts = _HOST.fullmatch(headers.get("host", "").lower())
        name = (parts[1] or parts[2]) if parts else ""
        if not (is_loopback(name) or name in ("localhost", self.host.lower())):
            raise ApiError(403, "this server answers only as localhost or by its loopback address")

    def check_page(self, headers: Mapping[str, str]) -> None:
        """Refuses web pages. The server has none of its own, and other programs send no origin."""
        origin = headers.get("origin")
        is_page = origin is not None or headers.get("sec-fetch-site", "none") != "none"
        own = f"http://{headers.get('host')}"
        if is_page and origin not in (*self.origins, own):
            raise ApiError(403, "web pages may call this server only if --allow-origin names them")

    def check_key(self, headers: Mapping[str, str]) -> None:
        if self.key is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode(), self.key.encode())
        if not (is_right and scheme.lower() == "bearer"):
            message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
            raise ApiError(401, message, code="invalid_api_key")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
