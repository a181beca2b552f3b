"""Errors that a user can act on. Each message names the cause and, where it can, the remedy."""


class EvorlError(Exception):
    """Shown to the user as it is, with no traceback."""


class RigError(EvorlError):
    """The rig file is wrong, or the rig is not fit to run."""


class DeviceError(EvorlError):
    """An arm, camera or pedal cannot be used at this moment."""


class LinkError(DeviceError):
    """The connection to a device is dead, and must be opened again."""


class DatasetError(EvorlError):
    """A dataset cannot be read or added to."""


class PolicyError(EvorlError):
    """A checkpoint, the policy server or a request to it failed."""


def first_line(error: Exception) -> str:
    """Of a library's error, which may have many lines, or none."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
