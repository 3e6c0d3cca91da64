"""What the daemon asks of a feature. Only a link that podnic made has features."""

from typing import ClassVar, Protocol

from podnic.model.attachment import Attachment
from podnic.net.netns.sandbox import Sandbox


class Feature(Protocol):
    """Each method does nothing for an attachment that does not use the feature."""

    GUARDS_LINK: ClassVar[bool]
    """It is applied before the link gets its addresses, so no packet goes out without it."""

    def apply(self, record: Attachment, sandbox: Sandbox) -> int | None:
        """Returns the seconds that the addresses may live, if the feature limits that."""

    def verify(self, record: Attachment, sandbox: Sandbox) -> list[str]:
        """What is missing or changed."""

    def repair(self, record: Attachment, sandbox: Sandbox) -> bool:
        """True if anything had to be put back."""

    def remove(self, record: Attachment, sandbox: Sandbox | None) -> None:
        """Idempotent, also after an `apply` that failed. The sandbox is None if it is dead."""
