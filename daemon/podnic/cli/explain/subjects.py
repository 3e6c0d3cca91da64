"""Telling what the user means: an address, a MAC, a pod or a claim."""

import re
from collections.abc import Callable
from typing import TypeVar

from podnic.cli import kinds, stores
from podnic.cli.explain import addresses, claims, pods
from podnic.cli.explain.report import Section
from podnic.model import values
from podnic.model.base import Key
from podnic.model.errors import InvalidRequest
from podnic.model.objects.claim import NICClaim
from podnic.store.protocol import NotServed, Refused, Selector, Store, Unreadable

T = TypeVar("T")

_POD_WORDS = ("pod", "pods", "po")
_LIKE_AN_ADDRESS = re.compile(r".*:.*|[0-9]+(\.[0-9]+){3}(/.*)?")


def explain(store: Store, subject: str, namespace: str) -> list[Section]:
    if address := _parsed(values.host_of, subject):
        try:
            return addresses.describe_ip(store, address)
        except Refused as refusal:
            return _own(store, namespace, lambda claim: address in claim.ips, refusal)
    if mac := _parsed(values.parse_mac, subject):
        try:
            return addresses.describe_mac(store, mac)
        except Refused as refusal:
            return _own(store, namespace, lambda claim: claim.status.mac == mac, refusal)
    if _LIKE_AN_ADDRESS.fullmatch(subject):
        raise InvalidRequest(f"{subject!r} is not an address", fix="write one like 192.0.2.10")
    word, slash, rest = subject.partition("/")
    only_pod = bool(slash) and word in _POD_WORDS
    only_claim = bool(slash) and word in kinds.NAMES[NICClaim.KIND]
    key = stores.key_of(NICClaim, rest if only_pod or only_claim else subject, namespace)
    sections = [] if only_claim else pods.describe(store, key.name, key.namespace)
    if not only_pod and (claim := store.get(NICClaim, key.name, key.namespace)):
        section = claims.describe(store, claim)
        if all(each.title != section.title for each in sections):
            sections.append(section)
    if not sections:
        raise _unknown(store, key)
    return sections


def _own(
    store: Store, namespace: str, has_it: Callable[[NICClaim], bool], refusal: Refused
) -> list[Section]:
    """For a tenant, who may read no more than the claims of a namespace."""
    if isinstance(refusal, Unreadable | NotServed):
        raise refusal
    if found := list(filter(has_it, store.list(NICClaim, Selector(namespace)))):
        return [claims.describe(store, claim) for claim in found]
    raise InvalidRequest(
        f"no claim in namespace {namespace} has that, and you may not look further",
        fix="pass -n, or ask an administrator",
    )


def _unknown(store: Store, key: Key) -> InvalidRequest:
    try:
        known, fix = store.list(NICClaim), "see `podnic get claims -A`"
    except Refused:
        known, fix = [], f"see `podnic get claims -n {key.namespace}`"
    for claim in known:
        users = (each.pod for each in (claim.status.holder, claim.status.wanted_by) if each)
        if claim.namespace != key.namespace and key.name in (claim.name, *users):
            fix = f"it is in another namespace, so pass -n {claim.namespace}"
    return InvalidRequest(f"pod or claim {key} not found in {store.url}", fix=fix)


def _parsed(parse: Callable[[str], T], text: str) -> T | None:
    try:
        return parse(text)
    except ValueError:
        return None
