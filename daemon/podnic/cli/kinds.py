"""What users may call each kind."""

import difflib
from typing import TYPE_CHECKING

from podnic.model.errors import InvalidRequest

if TYPE_CHECKING:
    from podnic.model.base import Resource

# By KIND, so that --help and completion need not build the models.
NAMES = {
    "VxNet": ("vxnets", "vxnet", "vxn", "networks", "network"),
    "IPPool": ("pools", "pool", "ippools", "ippool", "nicpools", "nicpool"),
    "IPReservation": ("reservations", "reservation", "ipreservations", "ipreservation", "ipres"),
    "NICClaim": ("claims", "claim", "nicclaims", "nicclaim", "nics", "nic"),
    "Allocation": ("allocations", "allocation", "allocs", "alloc"),
    "NICNode": ("nodes", "node", "nicnodes", "nicnode", "nicn"),
    "CloudNIC": ("cloudnics", "cloudnic", "cnics", "cnic"),
}
MAIN_NAMES = [names[0] for names in NAMES.values()]


def find(word: str) -> "type[Resource]":
    from podnic.model.base import GROUP
    from podnic.model.objects.kinds import KINDS

    by_name = {name: kind for kind in KINDS for name in NAMES[kind.KIND]}
    spelling = word.lower().removesuffix(f".{GROUP}")
    if kind := by_name.get(spelling):
        return kind
    near = difflib.get_close_matches(spelling, by_name, n=1, cutoff=0.78)
    fix = f"did you mean {near[0]}?" if near else f"use one of {', '.join(MAIN_NAMES)}"
    raise InvalidRequest(f"{word!r} is not a kind", fix=fix)


def split(word: str, names: list[str]) -> "tuple[type[Resource], list[str]]":
    """Reads both `pool blue red` and `pool/blue pool/red`."""
    kind, slash, _ = word.partition("/")
    if slash:
        names = [each.removeprefix(f"{kind}/") for each in (word, *names)]
    return find(kind), names


def complete(incomplete: str) -> list[str]:
    return [name for name in MAIN_NAMES if name.startswith(incomplete)]


def label(item: "Resource") -> str:
    """Such as `pool/blue`, which `get` and `delete` accept."""
    return f"{NAMES[item.KIND][1]}/{item.key}"
