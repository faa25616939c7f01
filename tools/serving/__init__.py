"""Measures `gpuacc serve` with OpenAI's client, on a server that it starts on loopback."""
