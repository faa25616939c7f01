"""The arithmetic of quantized models, equal bit for bit to LiteRT's reference kernels."""
