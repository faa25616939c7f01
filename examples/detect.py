"""Draws boxes around the things in a picture, with an SSD that ends in TFLite's post-processing.

python examples/detect.py ssd_mobilenet.tflite coco_labels.txt street.jpg boxes.png
"""

import argparse
from pathlib import Path

import numpy as np
from classify import as_input
from PIL import Image, ImageDraw, ImageFont, ImageOps

import gpuacc


def detections(model, picture):
    """Each thing's class, score and corners (left, top, right, bottom) in pixels, best first."""
    (image,) = model.inputs.values()
    results = [output[0] for output in model.run(as_input(picture, image)).values()]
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "labels", "picture", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threshold", type=float, default=0.5, help="the lowest score to draw")
    arguments = parser.parse_args()
    picture = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
    labels = arguments.labels.read_text("utf-8").splitlines()

    with gpuacc.load(arguments.model) as model:
        found = detections(model, picture)

    for label, score, corners in reversed(found):  # The best is drawn last, on top.
        if score >= arguments.threshold:
            caption = f"{labels[label]} {score:.0%}"
            draw(picture, corners, caption, f"hsv({(50 + label * 137) % 360}, 70%, 100%)")
            print(caption, "at", [round(edge) for edge in corners])
    picture.save(arguments.output)


if __name__ == "__main__":
    main()
