"""Errors as OpenAI's API reports them."""

from __future__ import annotations

import logging
import traceback
from typing import Any

from gpuacc.errors import GpuAccError, InputError, UnsupportedError
from gpuacc.language.model import ContextFull

_log = logging.getLogger(__name__)


class ApiError(Exception):
    """A request's failure, with its HTTP status and the option that caused it, if one did."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}


def api_error(error: BaseException) -> ApiError:
    """Translates any failure to a new error, whose traceback keeps none of a request's memory."""
    match error:
        case ApiError():
            return ApiError(error.status, str(error), error.param, error.code)
        case ContextFull():
            return ApiError(400, str(error), code="context_length_exceeded")
        case InputError() | UnsupportedError():
            return ApiError(400, str(error))
    # An error's message may quote the prompt, so only the client gets it.
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _log.error("a request failed with %s\n%s", type(error).__name__, frames)
    return ApiError(500, str(error) if isinstance(error, GpuAccError) else repr(error))
