"""Checks and times gpuacc on a GPU machine that has no network and little time to spare."""
