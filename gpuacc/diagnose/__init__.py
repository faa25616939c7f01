"""Whether a device is right, whether a model will run on it, and where the time goes."""
