"""Graph rewrites that help on any OpenCL device."""

from functools import partial

from gpuacc.graph import Network
from gpuacc.passes import armnn, integer_cells, movement, recurrent, statistics, windows  # noqa: F401 (they register their layers)
from gpuacc.passes.attention import (
    attention,
    rotary_embedding,
    scale_before_transposing,
    unbind_before_turning,
)
from gpuacc.passes.bfloat16 import widen_bfloat16
from gpuacc.passes.decompose import Keeps, decompose
from gpuacc.passes.extremes import join_extremes
from gpuacc.passes.folding import fold_constants, fold_flatten, fold_padding, fold_scaling
from gpuacc.passes.layout import (
    channels_last,
    convert_before_regrouping,
    merge_views,
    sink_transposes,
)
from gpuacc.passes.patterns import layer_normalization, rms_normalization, small_powers
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.quantized import stay_in_bytes
from gpuacc.passes.rewrite import rewrite
from gpuacc.passes.siblings import join_siblings
from gpuacc.passes.signals import signals_as_images
from gpuacc.passes.slices import rejoin_slices, slice_before_joining


def optimize(network: Network, keeps: Keeps | None = None) -> Rewritten:
    """Returns an equivalent network of simple layers, whose images are NHWC."""
    network = rewrite(
        network,
        fold_constants,
        widen_bfloat16,
        statistics.planes_as_rows,
        channels_last,
        partial(decompose, keeps=keeps),
        merge_views,
        signals_as_images,
        sink_transposes,
        convert_before_regrouping,
        statistics.group_normalization,
        small_powers,
        layer_normalization,
        rms_normalization,
    )
    folds = fold_padding, fold_scaling, fold_flatten
    patterns = rotary_embedding, attention, scale_before_transposing, unbind_before_turning
    network = stay_in_bytes(network)
    slices = rejoin_slices, slice_before_joining
    network = rewrite(network, fold_constants, merge_views, *folds, *patterns, *slices)
    return join_extremes(join_siblings(network))


def as_loops(network: Network) -> Network:
    """Returns the network with its recurrent layers rewritten as loops of simpler layers."""
    return rewrite(network, fold_constants, decompose)
