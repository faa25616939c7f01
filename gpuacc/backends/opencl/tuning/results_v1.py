"""Migrates tuning files of format 1, whose keys and values are the `repr` of classes."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

_KINDS = {
    "Product": "gemm",
    "Sweep": "grid",
    "Teams": "row_groups",
    "CpuTiles": "cpu",
    "GpuTiles": "gpu",
    "StagedTiles": "gpu_staged",
    "SubGroupTiles": "gpu_sub_groups",
    "MatrixTiles": "gpu_matrix",
    "Bands": "bands",
    "Chunks": "chunks",
}
_RENAMED_FIELDS = {
    "Product": {"rows": "m", "columns": "n", "depth": "k_per_tap"},
    "Teams": {"members": "items_per_row", "teams": "rows_per_group"},
}
_TUPLES = {
    "sweep": ("grid", ("rows", "columns", "effort", "width")),
    "teams": ("reduction", ("rows", "steps", "width")),
    "winograd": ("winograd", ()),
    "bands": ("gemm_depthwise", ("output", "window", "stride")),
}
"""By a tuple's first item: its kind, and the names of the items that are no `Product`."""


def migrate(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the "results" of format 2. A damaged entry is left out."""
    results = []
    for key, schedule in dict(document["schedules"]).items():
        with suppress(AttributeError, LookupError, SyntaxError, TypeError, ValueError):
            backend, precision, text = key.split(" ", 2)
            problem = {"backend": backend, "precision": precision, **_fields(_parsed(text))}
            results.append({"problem": problem, "schedule": _fields(_parsed(schedule))})
    return results


def _parsed(text: str) -> Any:
    return ast.parse(text, mode="eval").body


def _fields(node: Any) -> dict[str, Any]:
    if isinstance(node, ast.Tuple):
        first, *items = node.elts
        kind, names = _TUPLES[ast.literal_eval(first)]
        gemm = _fields(items.pop(0)) if isinstance(items[0], ast.Call) else {}
        return gemm | dict(zip(names, map(ast.literal_eval, items), strict=True)) | {"kind": kind}
    renamed = _RENAMED_FIELDS.get(node.func.id, {})
    fields = {renamed.get(k.arg, k.arg): ast.literal_eval(k.value) for k in node.keywords}
    return fields | {"kind": _KINDS[node.func.id]}
