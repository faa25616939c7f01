"""Language models: an exported decoder, with its cache on the device and its text."""

from gpuacc.language.model import LanguageModel, load_language_model

__all__ = ["LanguageModel", "load_language_model"]
