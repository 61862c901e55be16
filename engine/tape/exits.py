"""The ways in which work leaves a tape. Neither reaches users."""

from collections.abc import Hashable


class NoKernelError(Exception):
    """No build of a kernel has passed its check, so the work must be done in another way."""


class FaultError(Exception):
    """A task met values that it forbids."""

    def __init__(self, label: Hashable) -> None:
        self.label = label
