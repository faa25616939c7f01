"""The examples, run as a user runs them."""

import runpy

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.support.machine import ROOT, python, without_drivers


@pytest.fixture
def example(tmp_path):
    """Without a driver the default backend is CpuRef, which compiles nothing."""

    def run(name, *arguments, status=0):
        done = python(f"examples/{name}", *arguments, **without_drivers(tmp_path))
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).splitlines()

    return run


@pytest.mark.parametrize("name", ["mobilenet_v2_224_uint8", "mobilenet_v1_0.25_224_float"])
def test_classify(example, models, name):
    files = (f"{name}.tflite", "imagenet_labels.txt", "chelsea_cat.png")
    arguments = ["classify.py", *(models / file for file in files)]
    if "float" in name:
        assert "does not say how to scale" in "".join(example(*arguments, status=2))
        arguments += ["--scaling", "signed"]
    assert "cat" in example(*arguments)[0]


def test_detect_does_not_draw_over_its_input(example, models, tmp_path):
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "photo.png")
    files = (models / "ssd_mobilenet_v1_uint8.tflite", models / "coco_labels.txt", photo, photo)
    assert "this command reads it" in example("detect.py", *files, status=2)[-1]


def test_detect(example, models, tmp_path):
    files = ("ssd_mobilenet_v1_uint8.tflite", "coco_labels.txt", "grace_hopper.bmp")
    lines = example("detect.py", *(models / file for file in files), tmp_path / "boxes.png")
    assert {line.split()[0] for line in lines} == {"person", "tie"}
    before, after = (np.asarray(Image.open(p)) for p in (models / files[2], tmp_path / "boxes.png"))
    assert 0.01 < (before != after).any(2).mean() < 0.1


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_transcribe_reads_any_wav_file(tmp_path, subtype):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    read_sound = runpy.run_path(str(ROOT / "examples/transcribe.py"))["read_sound"]
    soundfile.write(path := tmp_path / "a.wav", np.c_[tone(48_000), tone(48_000)], 48_000, subtype)
    np.testing.assert_allclose(read_sound(path), tone(16_000), atol=0.01)
    path.write_bytes(path.read_bytes()[:-1])
    assert len(read_sound(path)) == 16_000
    path.write_bytes(b"RIFF")
    with pytest.raises(SystemExit, match="cannot read the recording"):
        read_sound(path)
