"""Draws boxes around the things in a picture, with an SSD that ends in TFLite's post-processing.

python examples/detect.py ssd_mobilenet.tflite coco_labels.txt street.jpg boxes.png
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import gpuacc
from gpuacc.cli.labels import read_labels
from gpuacc.cli.outputs import require_safe_output
from gpuacc.cli.pictures import open_picture, over_white, read_picture
from gpuacc.cli.scaling import NAMED, PictureOptions
from gpuacc.cli.terminal import say
from gpuacc.files import write_whole


def detections(outputs, picture):
    """Returns each detection's class, score and box (left, top, right, bottom), best first."""
    results = [output[0] for output in outputs.values()]
    if results[0].ndim == 2:
        boxes, classes, scores, count = results
    else:  # TensorFlow 2's converter orders the outputs differently.
        scores, boxes, count, classes = results
    corners = boxes[:, [1, 0, 3, 2]].clip(0, 1) * np.tile(picture.size, 2)
    return list(zip(classes.astype(int), scores, corners.tolist(), strict=True))[: int(count)]


def draw(picture, corners, caption, colour):
    pen, size = ImageDraw.Draw(picture), max(min(picture.size) // 28, 12)
    font, margin = ImageFont.load_default(size), size // 4
    left, top = corners[:2]
    pen.rectangle(corners, outline=colour, width=max(size // 6, 2))
    right = left + pen.textlength(caption, font) + 2 * margin
    pen.rectangle((left, top, right, top + size + 2 * margin), fill=colour)
    pen.text((left + margin, top + margin / 2), caption, "black", font)


def detect(arguments):
    require_safe_output(arguments.output, (arguments.model, arguments.labels, arguments.picture))
    kind = Image.registered_extensions().get(arguments.output.suffix.lower())
    if kind not in Image.SAVE:
        raise gpuacc.InputError(f"{arguments.output} is not named as a picture, such as boxes.png")
    labels, options = read_labels(arguments.labels), PictureOptions.parse(arguments.scaling)
    picture = over_white(open_picture(arguments.picture))

    with gpuacc.load(arguments.model) as model:
        (wanted,) = model.inputs.values()
        image, _ = read_picture(arguments.picture, wanted, options, arguments.model)
        found = detections(model.run(image), picture)

    for label, score, corners in reversed(found):  # The best is drawn last, on top.
        if score >= arguments.threshold:
            if label >= len(labels):
                raise gpuacc.InputError(f"{arguments.labels} has no label for class {label}")
            caption = f"{labels[label]} {score:.0%}"
            draw(picture, corners, caption, f"hsv({(50 + label * 137) % 360}, 70%, 100%)")
            say(f"{caption} at {[round(edge) for edge in corners]}")
    picture.save(drawn := io.BytesIO(), kind)
    write_whole(arguments.output, drawn.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "labels", "picture", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to draw")
    parser.add_argument("--scaling", choices=NAMED, help="for a float model that does not say")
    try:
        detect(parser.parse_args())
    except gpuacc.GpuAccError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
