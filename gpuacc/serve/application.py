"""The HTTP routes, as an ASGI application."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gpuacc.serve.access import Access
from gpuacc.serve.answers import Answerer, Event
from gpuacc.serve.errors import ApiError
from gpuacc.serve.jobs import Job, Queue, Work
from gpuacc.serve.requests import ChatRequest, CompletionRequest
from gpuacc.serve.responses import ChatWriter, CompletionWriter, Writer

MOST_BODY_BYTES = 4 * 2**20
_BODY_SECONDS = 60
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def application(
    answerer: Answerer, queue: Queue, name: str, access: Access, is_loopback: bool
) -> Starlette:
    endpoints = _Endpoints(answerer, queue, name)
    routes = [
        Route("/v1/models", endpoints.models),
        Route("/v1/models/{name:path}", endpoints.model),
        Route("/v1/chat/completions", endpoints.chat, methods=["POST"]),
        Route("/v1/completions", endpoints.completion, methods=["POST"]),
    ]
    places = [access.check_host, access.check_page] if is_loopback else [access.check_page]
    cors: dict[str, Any] = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"]}
    middleware = [
        Middleware(_Guard, places),
        # A browser's preflight request has no key, so CORS comes before that check.
        Middleware(CORSMiddleware, allow_origins=[*access.origins], **cors),
        Middleware(_Guard, [access.check_key]),
    ]
    handlers = dict.fromkeys((ApiError, HTTPException), _handle_error)
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)


class _Guard:
    """Runs checks on a request's headers, before any of its body is read."""

    def __init__(self, app: ASGIApp, checks: Iterable[Callable[[Headers], None]]) -> None:
        self._app, self._checks = app, checks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        try:
            for check in self._checks:
                check(Headers(scope=scope))
        except ApiError as error:
            respond = _error_response(error)
        await respond(scope, receive, send)


class _Endpoints:
    def __init__(self, answerer: Answerer, queue: Queue, name: str) -> None:
        self._answerer, self._queue, self._name = answerer, queue, name
        self._card = {"id": name, "object": "model", "created": int(time.time())}
        self._card["owned_by"] = "gpuacc"
        self._watchers: set[asyncio.Task[None]] = set()

    async def models(self, request: Request) -> Response:
        return _json_response({"object": "list", "data": [self._card]})

    async def model(self, request: Request) -> Response:
        if request.path_params["name"] != self._name:
            raise ApiError(404, f"the only model is {self._name}", "model", "model_not_found")
        return _json_response(self._card)

    async def chat(self, request: Request) -> Response:
        asked = ChatRequest.parse(await _body(request))
        job = self._start(request, partial(self._answerer.chat, asked))
        writer = ChatWriter(self._name, asked.stream_options.include_usage)
        return await _response(job, writer, asked.stream)

    async def completion(self, request: Request) -> Response:
        asked = CompletionRequest.parse(await _body(request))
        job = self._start(request, partial(self._answerer.completion, asked))
        writer = CompletionWriter(self._name, asked.stream_options.include_usage)
        return await _response(job, writer, asked.stream)

    def _start(self, request: Request, work: Work) -> Job:
        job = self._queue.add(work)

        async def watch() -> None:
            # After the body, ASGI's next message comes when the client leaves or has its answer.
            await request.receive()
            job.abandon()

        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.remove)
        return job


async def _body(request: Request) -> bytes:
    def require_small(size: int) -> None:
        if size > MOST_BODY_BYTES:
            raise ApiError(413, f"the body is over the limit of {MOST_BODY_BYTES:,} bytes")

    require_small(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                require_small(len(body))
    except (TimeoutError, ClientDisconnect):
        raise ApiError(408, f"the body did not arrive within {_BODY_SECONDS} seconds") from None
    return bytes(body)


async def _response(job: Job, writer: Writer, is_streamed: bool) -> Response:
    if not is_streamed:
        return _json_response(writer.whole(await job.all_events()))
    batches = job.batches()
    # The status waits for the first event, so that a bad prompt still gets its own.
    stream = _server_sent_events(await anext(batches), batches, writer)
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(stream, headers=headers, media_type="text/event-stream")


async def _server_sent_events(
    first: list[Event], batches: AsyncIterator[list[Event]], writer: Writer
) -> AsyncIterator[str]:
    def lines(documents: Iterable[Any]) -> str:
        return "".join(f"data: {json.dumps(document)}\n\n" for document in documents)

    try:
        yield lines(writer.chunks(first))
        async for batch in batches:
            yield lines(writer.chunks(batch))
        yield lines(writer.last_chunks()) + "data: [DONE]\n\n"
    except ApiError as error:
        yield lines([error.body])


async def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        paths = "GET /v1/models, POST /v1/chat/completions and POST /v1/completions"
        error = ApiError(error.status_code, f"{error.detail}; this server has {paths}")
    assert isinstance(error, ApiError)
    return _error_response(error)


def _error_response(error: ApiError) -> Response:
    return _json_response(error.body, error.status)


def _json_response(document: Any, status: int = 200) -> Response:
    # Starlette's own JSON response fails on half a surrogate pair, which a model can write.
    return Response(json.dumps(document), status, _ERROR_HEADERS.get(status), "application/json")
