"""Says what a picture shows, with a TFLite classifier such as MobileNet.

python examples/classify.py mobilenet_v2.tflite labels.txt cat.jpg
"""

import argparse
from pathlib import Path

import numpy as np

import gpuacc
from gpuacc.cli.labels import read_labels, top_five
from gpuacc.cli.pictures import read_picture
from gpuacc.cli.scaling import NAMED, PictureOptions
from gpuacc.cli.terminal import say


def probabilities(output, info):
    """Returns class probabilities, applying a softmax if the classifier's output is logits."""
    scores = output.ravel().astype(np.float64)
    if info.quantization:
        scores = (scores - info.quantization.zero_point) * info.quantization.scale
    if scores.min() >= 0 and scores.max() <= 1:
        return scores
    odds = np.exp(scores - scores.max())
    return odds / odds.sum()


def classify(arguments):
    labels, options = read_labels(arguments.labels), PictureOptions.parse(arguments.scaling)
    with gpuacc.load(arguments.model) as model:
        (wanted,), (result,) = model.inputs.values(), model.outputs.values()
        image, _ = read_picture(arguments.picture, wanted, options, arguments.model)
        (output,) = model.run(image).values()

    scores = probabilities(output, result)
    for guess in top_five(scores, gpuacc.TensorInfo(scores.shape), labels)[0]:
        say(f"{guess.score:6.1%}  {guess.label}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "labels", "picture"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scaling", choices=NAMED, help="for a float model that does not say")
    try:
        classify(parser.parse_args())
    except gpuacc.GpuAccError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
