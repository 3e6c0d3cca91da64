"""What a retained claim carries in an annotation, for backups that leave its status out."""

from pydantic import ValidationError

from podnic.model import annotations, values
from podnic.model.addressing import macs
from podnic.model.base import Model
from podnic.model.errors import InvalidRequest
from podnic.model.objects.claim import NICClaim


class Bound(Model):
    pools: tuple[str, ...] = ()
    ips: tuple[values.HostText, ...]
    mac: values.MACText | None = None
    """Only one that does not follow from the addresses."""

    @classmethod
    def of(cls, claim: NICClaim) -> "Bound":
        status = claim.status
        is_implied = status.mac == macs.derive(status.vxnet, claim.ips)
        return cls(
            pools=tuple(dict.fromkeys(status.pools)),
            ips=tuple(map(str, claim.ips)),
            mac=None if is_implied or status.cloud_nic else status.mac or None,
        )


def noted(claim: NICClaim, bound: Bound) -> NICClaim:
    note = {annotations.BOUND: bound.model_dump_json(exclude_defaults=True)}
    return claim.with_metadata(annotations=claim.metadata.annotations | note)


def has_lost_status(claim: NICClaim) -> bool:
    return not claim.status.addresses and annotations.BOUND in claim.metadata.annotations


def asking(claim: NICClaim) -> NICClaim:
    """The claim, asking for what it had. A spec that was edited to ask for else counts first."""
    if not has_lost_status(claim):
        return claim
    try:
        had = Bound.model_validate_json(claim.metadata.annotations[annotations.BOUND])
    except ValidationError:
        raise InvalidRequest(
            f"annotation {annotations.BOUND} of claim {claim.key} cannot be read",
            fix="restore it from the backup, or remove it to get new addresses",
        ) from None
    spec = claim.spec
    families = {":" in each for each in spec.ips}
    has_other_ips = families != {":" in each for each in had.ips if each in spec.ips}
    if has_other_ips or (spec.pools and had.pools and not set(spec.pools) & set(had.pools)):
        return claim
    return claim.with_spec(pools=had.pools, ips=had.ips, mac=spec.mac or had.mac)
