"""Small models that sum up a decoder's logits where they lie, so that the host reads few."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuacc.builder import Builder
from gpuacc.frontends.source import Source
from gpuacc.graph import Array, Network, Shape, Tensor, TensorInfo
from gpuacc.language.decoder import Decoder
from gpuacc.language.penalties import Penalties
from gpuacc.language.reader import LOGITS, TOKENS
from gpuacc.layers import ArgMinMax, Pad, TopK

GROUPS, KEPT = 1024, 3
"""Token n is in group n % GROUPS, of which so many tokens are kept. The best 50 tokens are among
those unless three are in one group, which happens about once in 50 steps."""
_MOST_DECIDING = 100
"""With a larger `top_k`, too many steps would have to read all the logits after all."""
_FEWEST_IN_GROUP = 16
"""With fewer tokens in each group, the summary is hardly smaller than the logits."""


class Summary(Source):
    """Takes the logits of a decoder, and gives some `input_ids` and their `logits`."""

    def __init__(self, decoder: Decoder, shape: Shape) -> None:
        self.adapted = decoder.adapted  # Its modules are cached beside the decoder's.
        self.inputs = {LOGITS: decoder.outputs[LOGITS].with_shape(shape)}
        self.outputs = {
            TOKENS: decoder.inputs[TOKENS].with_shape((None, None)),
            LOGITS: TensorInfo((None, None), np.float32),
        }

    def trace(self, network: Network, inputs: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        op = Builder(network, "summary")
        tokens, logits = self._chosen(op, op.cast(op.reshaped(inputs[LOGITS], (1, -1)), np.float32))
        return {TOKENS: op.cast(tokens, self.outputs[TOKENS].dtype), LOGITS: logits}

    @abstractmethod
    def _chosen(self, op: Builder, logits: Tensor) -> tuple[Tensor, Tensor]: ...


class BestToken(Summary):
    """Gives the best token as the decoder takes it."""

    def _chosen(self, op: Builder, logits: Tensor) -> tuple[Tensor, Tensor]:
        best = op.add(ArgMinMax("max", keep_dims=True), logits)
        return best, op.reduce("max", logits, (1,), keep=True)


class BestOfGroups(Summary):
    """Gives the best tokens of each group, as [group, rank]. A NaN counts as the best."""

    @staticmethod
    def serves(vocabulary: int, count: int) -> bool:
        """Whether it is worth making, where the best `count` scores decide the token."""
        return 0 < count <= _MOST_DECIDING and vocabulary >= _FEWEST_IN_GROUP * GROUPS

    def _chosen(self, op: Builder, logits: Tensor) -> tuple[Tensor, Tensor]:
        padded = op.add(Pad(((0, 0), (0, -logits.shape[1] % GROUPS)), value=-np.inf), logits)
        by_group = op.transposed(op.reshaped(padded, (-1, GROUPS)), (1, 0))
        best, places = op.add_all(TopK(KEPT), by_group)
        groups = op.reshaped(op.arange(GROUPS, np.int32), (GROUPS, 1))
        return op.math("add", op.math("mul", places, GROUPS), groups), best


@dataclass(frozen=True)
class Candidates:
    """Some tokens in the order of their ids, and their scores."""

    tokens: Array
    scores: Array


def candidates(
    tokens: Array, logits: Array, vocabulary: int, count: int, penalties: Penalties, text: list[int]
) -> Candidates | None:
    """Returns the results of `BestOfGroups` if they are sure to hold the best `count` scores.

    No other token of a group beats the last that was kept, and `penalties` must keep that order.
    """
    order, bounds = np.argsort(tokens, None), logits[:, -1]
    tokens, scores = tokens.ravel()[order], logits.ravel()[order]
    if np.isnan(scores).any():
        return None
    if not penalties.is_idle(len(text)):
        bounds = np.resize(bounds, vocabulary)
        bounds[tokens] = scores
        bounds = penalties(bounds, text)
        scores = bounds[tokens]
        bounds[tokens] = -np.inf
    is_sure = np.partition(scores, -count)[-count] > bounds.max()
    return Candidates(tokens, scores) if is_sure else None
