"""What QingCloud documents, and what it leaves open."""

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    nics_per_vm: int = 64
    nics_per_vxnet: int = 252
    requests_per_hour: int = 2000


def _one_of(default: T, *others: T) -> T:
    return field(default=default, metadata={"others": others})


@dataclass(frozen=True)
class Switches:
    """Behaviour that nobody has checked against the live service. The likeliest comes first."""

    detach_from_down_vm: str = _one_of("works", "refused", "fails", "hangs")
    """For a VM that is stopped, hung or terminated."""
    terminating_a_vm: str = _one_of("frees", "deletes", "keeps")
    """What becomes of its secondary NICs."""
    address_survives_move: bool = _one_of(True, False)
    security_group_survives_move: bool = _one_of(True, False)
    cross_zone_moves: bool = _one_of(True, False)
    status_mid_job: str = _one_of("old", "new", "transitional")
    link_changes: str = _one_of("with the job", "before the job", "after the job")
    concurrent_jobs: str = _one_of("parallel", "queued", "refused")
    """Of one VM."""
    wrong_state_code: int = _one_of(1400, 1100, 0)
    """For a double attach or detach. With 0 the call is accepted, and its job fails."""
    taken_address_code: int = _one_of(2110, 1100, 1400)
    full_code: int = _one_of(2500, 1400, 5200)
    """For a full VM or VxNet."""
    unknown_nic_code: int = _one_of(0, 2100)
    """For DescribeNics. With 0 the id is left out of the reply."""
    batch_limit: int = _one_of(5, 1, 100)
    name_match: str = _one_of("exact", "substring")
    quota_scope: str = _one_of("account", "key")
    quota_resets: str = _one_of("sliding", "hourly", "midnight")
    ipv6_fields: bool = _one_of(False, True)
    binding_by_default: bool = _one_of(False, True)
    """Whether a new NIC drops what does not come from its own MAC and address."""
    aspoof_controls_binding: bool = _one_of(True, False)

    @classmethod
    def alternatives(cls) -> list[dict[str, Any]]:
        """Every setting but the defaults, one at a time."""
        return [{each.name: other} for each in fields(cls) for other in each.metadata["others"]]
