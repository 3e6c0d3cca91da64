"""What the daemon asks of a feature. Only a link that podnic made has features."""

from abc import abstractmethod
from typing import ClassVar, Protocol

from podnic.model.attachment import Attachment
from podnic.net.netns.sandbox import Sandbox


class Feature(Protocol):
    """Each method does nothing for an attachment that does not use the feature.

    The sandbox is the one that has the link: the pod's, or its guard.
    """

    GUARDS_LINK: ClassVar[bool] = False
    """It is applied before the link gets its addresses, so no packet goes out without it."""

    @abstractmethod
    def apply(self, record: Attachment, sandbox: Sandbox) -> int | None:
        """Returns the seconds that the addresses may live, if the feature limits that."""

    def stand_by(self, record: Attachment, sandbox: Sandbox) -> None:
        """Do ahead of `apply` whatever needs no hold. The link is down, and must stay so."""
        return

    def complete(self, record: Attachment, sandbox: Sandbox) -> None:
        """Cover the links that later features have made, before the pod runs."""
        return

    @abstractmethod
    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        """What is missing or changed."""

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        """True if anything had to be put back."""
        if is_damaged := bool(self.verify(record, sandbox)):
            self.apply(record, sandbox)
        return is_damaged

    def adapt(self, record: Attachment, sandbox: Sandbox) -> None:
        """Follow what a chained plugin may have done since."""
        return

    def lift(self, record: Attachment, sandbox: Sandbox) -> None:
        """The link is lost. Remove the rules that go by its name, and keep those of other links."""
        return

    def silence(self, record: Attachment, sandbox: Sandbox) -> None:
        """End any other way that the feature gives the sandbox to use its addresses."""
        return

    @abstractmethod
    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        """Idempotent, also after an `apply` that failed. The sandbox is None if it is dead."""
