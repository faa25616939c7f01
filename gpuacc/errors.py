"""The errors that bad input, a missing device or a driver can cause."""


class GpuAccError(Exception):
    """The base of every error that is not a bug in gpuacc."""


class ModelError(GpuAccError):
    """A model cannot be read, or does not describe a valid network."""


class UnsupportedError(GpuAccError):
    """A valid model holds something that no listed backend runs."""


class InputError(GpuAccError):
    """An input or an option is invalid."""


class NeedsData(InputError):
    """A model's graph depends on the values of its inputs, and none were given."""


class DeviceError(GpuAccError):
    """A device is missing, or its driver failed."""


class GpuAccWarning(UserWarning):
    """The model runs, but not where it was asked to."""


def missing_extra(feature: str, error: ImportError, extra: str) -> InputError:
    """Returns the error for a feature whose optional package is not installed."""
    return InputError(
        f"{feature} needs the package {error.name}; install gpuacc with its extra, as "
        f'`pip install ".[{extra}]"` does in a checkout'
    )
