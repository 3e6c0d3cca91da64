"""The faults that podnic reports. A message names what is wrong and how to fix it."""

import copy
from typing import Self


class PodnicError(Exception):
    """A fault that users can act on: shown as one line, never as a traceback."""

    cni_code = 999

    def __init__(self, *args: object, fix: str = "") -> None:
        super().__init__(*([f"{args[0]}; {fix}"] if fix else args))
        self.reason = str(args[0]) if args else ""
        self.fix = fix
        self.subject: tuple[str, PodnicError] | None = None
        """After `about`: what it is said of, and the error as it was before."""

    def about(self, subject: str) -> Self:
        """The same error, said of a field or an object."""
        error = copy.copy(self)
        PodnicError.__init__(error, f"{subject}: {self.reason}", fix=self.fix)
        error.subject = subject, self
        return error


class IncompatibleVersion(PodnicError):
    cni_code = 1


class UnsupportedField(PodnicError):
    cni_code = 2


class UnknownContainer(PodnicError):
    cni_code = 3


class InvalidEnvironment(PodnicError):
    cni_code = 4


class IOFailure(PodnicError):
    """The kernel or the disk refused."""

    cni_code = 5


class Undecodable(PodnicError):
    cni_code = 6


class InvalidRequest(PodnicError):
    """A config, annotation or object that cannot work until somebody edits it."""

    cni_code = 7


class MTUTooLarge(InvalidRequest):
    pass


class InvalidNamespace(PodnicError):
    cni_code = 8


class TryAgain(PodnicError):
    """The same request may succeed later."""

    cni_code = 11


class NotServing(PodnicError):
    cni_code = 50


class CheckFailed(PodnicError):
    """CHECK found the attachment in another state than ADD left it."""

    cni_code = 100
