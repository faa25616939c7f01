"""ONNX Runtime's exceptions. Each is also the error that gpuacc itself would raise."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpuacc.errors import DeviceError, GpuAccError, InputError, ModelError, UnsupportedError


class Fail(DeviceError): ...


class RuntimeException(DeviceError): ...


class EPFail(DeviceError): ...


class EngineError(DeviceError): ...


class InvalidArgument(InputError, ValueError):
    """Also a `ValueError`, which ONNX Runtime raises for a missing input."""


class InvalidGraph(ModelError): ...


class InvalidProtobuf(ModelError): ...


class NoSuchFile(ModelError): ...


class NoModel(ModelError): ...


class NotFound(ModelError): ...


class NotImplemented(UnsupportedError): ...


_COUNTERPARTS = {
    InputError: InvalidArgument,
    UnsupportedError: NotImplemented,
    DeviceError: Fail,
}


@contextmanager
def translated(of_model: type[ModelError] = InvalidGraph) -> Iterator[None]:
    try:
        yield
    except GpuAccError as error:
        if type(error).__module__ == __name__:
            raise
        theirs = (new for old, new in _COUNTERPARTS.items() if isinstance(error, old))
        raise next(theirs, of_model)(str(error)) from None
