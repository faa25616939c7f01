"""The operators that detectors end with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.graph import Tensor


def post_process(op: TfliteOperation) -> Sequence[Tensor]:
    """Converts TFLite_Detection_PostProcess, whose options are a FlexBuffers map."""
    options = dict(flexbuffers.Loads(op.options.custom))
    per_class, classes = options.pop("detections_per_class", 100), options.pop("num_classes")
    layer = layers.DetectionPostProcess(
        limit=options.pop("max_detections"),
        overlap=options.pop("nms_iou_threshold"),
        threshold=options.pop("nms_score_threshold"),
        limit_per_class=per_class if options.pop("use_regular_nms", False) else None,
        classes_per_box=options.pop("max_classes_per_detection"),
        background=op[1].shape[-1] > classes,
        scales=(*(options.pop(f"{axis}_scale") for axis in "yxhw"),),
    )
    # Names with an underscore are notes to the converter.
    if unknown := [name for name in options if not name.startswith("_")]:
        raise UnsupportedError(f"unsupported option {', '.join(map(repr, unknown))}")
    if op[1].shape[-1] != classes + layer.background:
        raise UnsupportedError(f"{op[1].info} are not the scores of {classes} classes")
    return [op.cast(result, np.float32) for result in op.add_all(layer, op[0], op[1], op[2])]


def suppression(op: TfliteOperation) -> Sequence[Tensor]:
    """Converts NON_MAX_SUPPRESSION to indices, scores (V5 only) and a count, padded with zeros."""
    limit, is_soft = op.integer(2), op.optional(5) is not None
    layer = layers.NonMaxSuppression(
        limit=limit,
        overlap=op.value(3).item(),
        drops_equal=True,
        threshold=op.value(4).item(),
        sigma=op.value(5).item() if is_soft else 0,
    )
    boxes, scores = op.reshaped(op[0], (1, *op[0].shape)), op.reshaped(op[1], (1, 1, *op[1].shape))
    rows, scores, count = op.add_all(layer, boxes, scores)
    indices = op.reshaped(op.add(layers.Slice((0, 2), (-1, 1)), rows), scores.shape)
    pad = layers.Pad(((0, limit - scores.shape[0]),))
    return [*(op.add(pad, kept) for kept in ((indices, scores) if is_soft else (indices,))), count]


CONVERTERS: dict[str, Converter] = {
    "NON_MAX_SUPPRESSION_V4": suppression,
    "NON_MAX_SUPPRESSION_V5": suppression,
    "TFLite_Detection_PostProcess": post_process,
}
