"""The ways to launch a list of dispatches."""
