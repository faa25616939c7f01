"""Einsum, as batched GEMMs of two operands at a time."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import same

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class Term(NamedTuple):
    tensor: Tensor
    labels: list[str]
    """A label for each axis. The axes of an ellipsis get numbers, which count down to 1."""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))


def einsum(op: OnnxOperation) -> Tensor:
    left, arrow, right = str(op.get("equation")).replace(" ", "").partition("->")
    pairs = zip(op.present(), left.split(","), strict=True)
    terms = [Term(x, _labels(text, x.info.rank - len(text.replace(".", "")))) for x, text in pairs]
    counts = Counter(label for term in terms for label in term.labels)
    once = "".join(sorted(label for label, n in counts.items() if n == 1 and label.isalpha()))
    output = _labels(right if arrow else f"...{once}", sum(map(str.isdigit, counts)))
    sizes = dict.fromkeys(counts, 1)
    for term in terms:
        sizes.update(
            {
                label: n
                for label, n in term.sizes.items()
                if same(sizes[label], 1) or (n != sizes[label] and n != 1)
            }
        )

    result, *rest = (_without_repeats(op, term) for term in terms)
    while rest:
        other = rest.pop(0)
        result = _product(op, result, other, {*output}.union(*(term.labels for term in rest)))
    result = _summed(op, result, set(output))
    return _grouped(op, result, *([label] for label in output))


def _labels(text: str, hidden: int) -> list[str]:
    if not (found := _TERM.fullmatch(text)):
        raise ModelError(f"{text!r} is not a term of an equation")
    return [*found[1], *map(str, range(hidden if found[2] else 0, 0, -1)), *found[3]]


def _without_repeats(op: OnnxOperation, term: Term) -> Term:
    """Takes the diagonal where a label is repeated."""
    x, labels = term
    distinct = list(term.sizes)
    if distinct == labels:
        return term
    grid = dict(zip(distinct, np.indices(tuple(term.sizes.values())), strict=True))
    cells = np.ravel_multi_index([grid[label] for label in labels], x.shape)
    return Term(op.gather(op.reshaped(x, (x.info.size,)), cells, 0), distinct)


def _summed(op: OnnxOperation, term: Term, kept: set[str]) -> Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    tensor = op.reduce("sum", term.tensor, axes) if axes else term.tensor
    return Term(tensor, [label for label in term.labels if label in kept])


def _product(op: OnnxOperation, a: Term, b: Term, needed: set[str]) -> Term:
    """Multiplies two terms, and sums over the labels that are not `needed` later."""
    a, b = _summed(op, a, needed | {*b.labels}), _summed(op, b, needed | {*a.labels})
    shared = [label for label in a.labels if label in b.labels]
    sizes = a.sizes | b.sizes | {label: a.sizes[label] for label in shared if b.sizes[label] == 1}
    a, b = (Term(op.broadcast(x, [sizes[label] for label in ls]), ls) for x, ls in (a, b))
    batch, depth = ([x for x in shared if (x in needed) == is_kept] for is_kept in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    lead = [batch] if batch else []
    y = op.matmul(_grouped(op, a, *lead, rows, depth), _grouped(op, b, *lead, depth, columns))
    labels = batch + rows + columns
    return Term(op.reshaped(y, [sizes[label] for label in labels]), labels)


def _grouped(op: OnnxOperation, term: Term, *groups: Sequence[str]) -> Tensor:
    """Transposes and reshapes a term so that it has one axis for each group of labels."""
    order = [term.labels.index(label) for group in groups for label in group]
    shape = [math.prod(term.sizes[label] for label in group) for group in groups]
    return op.reshaped(op.transposed(term.tensor, order), shape)


CONVERTERS: dict[str, Converter] = {"Einsum": einsum}
