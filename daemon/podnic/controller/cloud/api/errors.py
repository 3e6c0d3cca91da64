"""How a call to the cloud fails, and what that says about whether it had an effect."""

from enum import Enum

from podnic.model.errors import TryAgain
from podnic.model.objects.cloud_network import WAITING

BAD_KEY = 1200
EXPIRED = 1300
NOT_FOUND = 2100
NO_BALANCE = 2400
QUOTA = 2500
NO_CAPACITY = 5200

_MAY_HAVE_APPLIED = (5000, 5100)
_PASSING = (*_MAY_HAVE_APPLIED, 5300, 5400)
_LASTING = {
    BAD_KEY: ("BadCredentials", "check the key and zone in the file given to --qingcloud-config"),
    EXPIRED: ("ClockSkew", "check the clock of the controller's node"),
    NO_BALANCE: ("BalanceExhausted", "top up the account"),
    QUOTA: ("QuotaExhausted", "free some NICs, or ask QingCloud for a higher quota"),
    NO_CAPACITY: ("CapacityExhausted", "free some NICs, or use another VxNet"),
}


class Effect(Enum):
    NONE = "none"
    """The request was refused, or never sent."""
    UNKNOWN = "unknown"
    """The cloud has dealt with the request, and may have applied it."""
    OPEN = "open"
    """No answer came. The request may yet arrive, until its signature expires."""


class CloudError(TryAgain):
    def __init__(
        self,
        message: str,
        reason: str = WAITING,
        effect: Effect = Effect.NONE,
        code: int = 0,
        *,
        about_the_request: bool = False,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        """For a condition."""
        self.effect = effect
        self.code = code
        """The cloud's ret_code, or 0 if it gave none."""
        self.about_the_request = about_the_request
        """Whether the objection is to these ids or this state. If not, any call would fail."""

    @classmethod
    def of_reply(cls, action: str, code: int, message: str) -> "CloudError":
        text = f"QingCloud answered {action} with code {code}: {message or 'no message'}"
        reason, advice = _LASTING.get(code, (WAITING, ""))
        effect = Effect.UNKNOWN if code in _MAY_HAVE_APPLIED else Effect.NONE
        out_of_requests = code == QUOTA and action not in ("CreateNics", "AttachNics")
        general = out_of_requests or code in (BAD_KEY, EXPIRED, *_PASSING)
        text = f"{text}; {advice}" if advice else text
        return cls(text, reason, effect, code, about_the_request=not general)

    @classmethod
    def finding(cls, message: str, reason: str = WAITING) -> "CloudError":
        """A fault that podnic saw for itself."""
        return cls(message, reason, about_the_request=True)

    @property
    def not_found(self) -> bool:
        return self.code == NOT_FOUND

    @property
    def lasting(self) -> bool:
        """Whether somebody has to act before the same call can succeed."""
        return self.reason != WAITING


class OverBudget(CloudError):
    """The call was not made, to stay within the hourly quota."""

    def __init__(self, limit: int, seconds: float) -> None:
        super().__init__(
            f"podnic has used its {limit} QingCloud requests for this hour; wait, or ask for a "
            "higher quota and set requests_per_hour",
            "BudgetSpent",
        )
        self.seconds = seconds
        """Until the same call would be allowed."""
