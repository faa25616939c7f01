"""Serves a language model over HTTP, in the protocol of OpenAI's API."""
