"""Says what a picture shows, with a TFLite classifier such as MobileNet.

python examples/classify.py mobilenet_v2.tflite labels.txt cat.jpg
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import gpuacc


def as_input(picture, info):
    """A batch of one NHWC image. Float models take -1..1, and 8-bit ones the pixels."""
    _, height, width, _ = info.shape
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.int16)[None]
    if info.dtype.kind == "f":
        return pixels / 127.5 - 1
    return pixels - 128 if info.dtype == np.int8 else pixels


def probabilities(output, info):
    """Some classifiers end in a softmax, and others give its logits."""
    scores = output.ravel().astype(np.float64)
    if info.quantization:
        scores = (scores - info.quantization.zero_point) * info.quantization.scale
    if scores.min() >= 0 and scores.max() <= 1:
        return scores
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "labels", "picture"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")

    with gpuacc.load(arguments.model) as model:
        (image,), (result,) = model.inputs.values(), model.outputs.values()
        (output,) = model.run(as_input(picture, image)).values()

    scores = probabilities(output, result)
    # ImageNet's labels often start with a background class that the model does not have.
    labels = arguments.labels.read_text("utf-8").strip().splitlines()[-len(scores) :]
    for index in np.argsort(-scores)[:5]:
        print(f"{scores[index]:6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
