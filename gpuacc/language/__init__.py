"""Generates text with an exported decoder, keeping its key-value cache on the device."""

from gpuacc.language.model import LanguageModel, load_language_model

__all__ = ["LanguageModel", "load_language_model"]
