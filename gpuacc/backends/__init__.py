"""The backends, which say what layers they support and turn networks into executables."""
