"""Runs the application on uvicorn."""

from __future__ import annotations

import socket

from gpuacc.errors import missing_extra
from gpuacc.language import LanguageModel
from gpuacc.serve.access import Access, is_loopback

try:
    import uvicorn

    from gpuacc.serve.answers import Answerer
    from gpuacc.serve.application import application
    from gpuacc.serve.jobs import Queue
except ImportError as error:
    raise missing_extra("the server", error, "serve") from None

_KEEP_ALIVE_SECONDS = 75
"""Clients drop an idle connection sooner, so none sends a request just as the server closes it."""
_WARM_UP_RUNS = ((0, 16), (16, 1), (17, 3), (20, 16), (1, 16), (3, 16))
"""The counts of cached and of new tokens in the runs that chats bring, for each bucket of sizes."""


class Server(uvicorn.Server):
    """Serves a model as `name` on a socket that `access` opened. `run([listener])` starts it."""

    def __init__(
        self, model: LanguageModel, name: str, access: Access, listener: socket.socket, queue: int
    ) -> None:
        model.defaults.under({})  # A config that no request could use is an error at once.
        self.queue = Queue(queue)
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"
        config = uvicorn.Config(
            application(Answerer(model), self.queue, name, access, is_loopback(host)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self.queue.close()
        await super().shutdown(sockets)


def warm_up(model: LanguageModel) -> None:
    """Compiles the kernels that requests will need, so that the first ones do not wait for that."""
    text: list[int] = []
    for cached, new in _WARM_UP_RUNS:
        other = (
            1 - text[cached] if cached < len(text) else 0
        )  # The text departs from the last here.
        text = (text[:cached] + [other] * new)[: model.context]
        model.logits(text)
    model.reset()
