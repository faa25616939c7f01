"""Finds the Mako templates. Compiling one takes longer than using it, so its code is cached."""

from __future__ import annotations

import marshal
from importlib.resources import files
from importlib.util import MAGIC_NUMBER
from types import ModuleType
from typing import Any

import mako
from mako.lookup import TemplateCollection
from mako.template import ModuleTemplate, Template

from gpuacc.devices.cache import read_binary, write_binary


class Templates(TemplateCollection):  # type: ignore[misc]
    def __init__(self) -> None:
        self._loaded: dict[str, Any] = {}

    def get_template(self, uri: str, relativeto: str | None = None) -> Any:
        if uri not in self._loaded:
            module = ModuleType(uri)
            exec(marshal.loads(_compiled(uri)), vars(module))
            self._loaded[uri] = ModuleTemplate(module, lookup=self)
        return self._loaded[uri]


def _compiled(uri: str) -> bytes:
    text = files("gpuacc.templates").joinpath(uri.lstrip("/")).read_text("utf-8")
    key = repr((MAGIC_NUMBER, mako.__version__, uri, text))
    if (code := read_binary(key, None)) is None:
        python = Template(text, uri=uri, strict_undefined=True).code
        write_binary(key, code := marshal.dumps(compile(python, uri, "exec")), None)
    return code
