import numpy as np
import pytest
from PIL import Image

from gpuacc import InputError, TensorInfo
from gpuacc.cli.pictures import read_picture
from gpuacc.cli.scaling import PictureOptions, PixelScaling

PIXELS = np.uint8(
    [[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 255], [255, 255, 0]]]
)
RGB = Image.fromarray(PIXELS)


@pytest.fixture
def read(tmp_path):
    def saved_and_read(
        picture, shape=(1, 2, 3, 3), dtype="uint8", scaling=None, name="p.png", **options
    ):
        picture.save(tmp_path / name, **options)
        info = TensorInfo(shape, dtype)
        return read_picture(tmp_path / name, info, PictureOptions(scaling))[0]

    return saved_and_read


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
def test_colour_modes(read, mode):
    assert np.array_equal(read(RGB.convert(mode), name="p.tiff")[0], PIXELS)


def test_grey_in_8_and_16_bits(read):
    grey = np.uint8([[0, 1, 100], [128, 254, 255]])
    for stored in (grey, grey.astype(np.uint16) * 257):
        assert np.array_equal(read(Image.fromarray(stored))[0], np.dstack([grey] * 3))
        assert np.array_equal(read(Image.fromarray(stored), (1, 1, 2, 3))[0, 0], grey)


def test_a_tiff_of_16_or_32_bits(read):
    grey = np.int32([[0, 1, 100], [128, 254, 255]])
    for stored in (grey, (grey * 257).astype(np.uint16)):
        assert np.array_equal(
            read(Image.fromarray(stored), name="p.tiff")[0], np.dstack([grey] * 3)
        )
    for unknown in (grey * 1000, grey - 1):
        with pytest.raises(InputError, match="does not say which value is white"):
            read(Image.fromarray(unknown), name="p.tiff")


def test_a_picture_is_turned_upright(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(read(RGB.transpose(Image.Transpose.ROTATE_90), exif=exif)[0], PIXELS)


@pytest.mark.parametrize("kind", ["RGBA", "LA", "P", "L", "RGB", "I;16"])
def test_transparent_parts_are_laid_over_white(read, kind):
    """By an alpha channel, or by one colour that stands for none. The hidden colour is black."""
    ink = np.uint8([[0, 1, 0], [1, 1, 0]])
    picture = Image.fromarray(ink * np.uint16(50 * 257) if kind == "I;16" else ink * 50).convert(
        kind
    )
    options = {}
    if kind.endswith("A"):
        picture.putalpha(Image.fromarray(ink * 255))
    else:
        options["transparency"] = picture.getpixel((0, 0))
    assert np.array_equal(read(picture, (1, 1, 2, 3), **options)[0, 0], np.where(ink, 50, 255))


def test_an_input_of_four_channels_gets_the_alpha(read):
    pixels = np.dstack([PIXELS, np.uint8([[0, 1, 128], [200, 255, 255]])])
    assert np.array_equal(read(Image.fromarray(pixels), (1, 2, 3, 4))[0], pixels)


def test_scaling_and_layout(read):
    assert np.array_equal(read(RGB, dtype="int8")[0], PIXELS.astype(int) - 128)
    planes = read(RGB, (None, 3, None, None), "float32", PixelScaling((1, 2, 3), (2,), bgr=True))
    assert np.array_equal(planes[0].transpose(1, 2, 0), (PIXELS[..., ::-1] - [1, 2, 3]) / 2)


def test_an_input_that_is_no_picture(read):
    with pytest.raises(InputError, match="does not have a picture's shape"):
        read(RGB, (1, 640))
