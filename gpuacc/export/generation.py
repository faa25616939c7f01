"""Prints a language model's fields of the structures that its C library reads."""

from __future__ import annotations

import warnings
from dataclasses import replace

from gpuacc.errors import GpuAccWarning
from gpuacc.export.decoder import CompiledDecoder
from gpuacc.export.syntax import braced, integer
from gpuacc.language.settings import Defaults, Settings

_FACTORS = ("temperature", "top_p", "min_p", "repetition_penalty")
_APPLIED = {*_FACTORS, "top_k", "stop_tokens", "max_tokens"}
_MOST_INT32 = 2**31 - 1


def default_settings(defaults: Defaults) -> Settings:
    """Returns a model's settings, and warns of those that the C library does not apply.

    They are no reason to refuse the model, since an app can apply them to the logits.
    """
    settings, neutral = replace(defaults, unsupported={}).under({}), Settings()
    changed = (
        name
        for name, value in defaults.values.items()
        if name not in _APPLIED and value not in (getattr(neutral, name), [])
    )
    if names := [*changed, *defaults.unsupported]:
        message = f"{defaults.origin} sets {', '.join(names)}, which the C library does not apply"
        warnings.warn(message, GpuAccWarning, stacklevel=2)
    return settings


def language_names(compiled: CompiledDecoder, settings: Settings) -> dict[str, object]:
    """Returns the names that the templates in `export/language/` use beyond those of any model."""
    protocol, vocabulary = compiled.protocol, compiled.vocabulary
    factors = {name: repr(float(getattr(settings, name))) for name in _FACTORS}
    return {
        "vocabulary": vocabulary,
        "most_tokens": compiled.context,
        "answer_tokens": min(settings.most_tokens(0), _MOST_INT32),
        "end_tokens": sorted({int(n) for n in settings.stop_tokens if 0 <= n < vocabulary}),
        "sampling": braced(**factors, top_k=min(int(settings.top_k), _MOST_INT32)),
        "protocol": braced(
            most_at_once=compiled.most_at_once,
            takes_pieces=int(protocol.takes_pieces),
            short_rope_length=integer(min(protocol.short_rope_length or _MOST_INT32, _MOST_INT32)),
        ),
    }
