"""Runs an installed gpuacc on Windows, on Arm and on PoCL 7.1, from Debian on x86-64."""
