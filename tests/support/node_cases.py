"""The node tests of the `onnx` package, which are collected once for each process."""

from functools import cache

from tools.conformance.onnx import numeric_cases

REFUSED_CASES = (
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "dequantizepacked_empty",
    "dequantizepacked_iq4_nl_float16",
    "dequantizepacked_mxfp4",
    "dequantizepacked_q4_0",
    "dequantizepacked_q5_1",
    "image_decoder_decode_bmp_rgb",
    "image_decoder_decode_jpeg2k_rgb",
    "image_decoder_decode_jpeg_bgr",
    "image_decoder_decode_jpeg_grayscale",
    "image_decoder_decode_jpeg_rgb",
    "image_decoder_decode_png_rgb",
    "image_decoder_decode_pnm_rgb",
    "image_decoder_decode_tiff_rgb",
    "image_decoder_decode_webp_rgb",
    "tfidfvectorizer_tf_batch_onlybigrams_skip0",
    "tfidfvectorizer_tf_batch_onlybigrams_skip5",
    "tfidfvectorizer_tf_batch_uniandbigrams_skip5",
    "tfidfvectorizer_tf_only_bigrams_skip0",
    "tfidfvectorizer_tf_onlybigrams_levelempty",
    "tfidfvectorizer_tf_onlybigrams_skip5",
    "tfidfvectorizer_tf_uniandbigrams_skip5",
    "training_dropout",
    "training_dropout_default",
    "training_dropout_default_mask",
    "training_dropout_mask",
)


@cache
def node_cases():
    return {case.name: case for case in numeric_cases()}
