"""IPReservation: addresses that only one namespace may ask for, and that no pod gets unasked."""

from collections.abc import Iterator
from contextlib import suppress

from podnic.model import values
from podnic.model.base import Condition, Model, Problem, Resource

MAX_IPS = 4096


class IPReservationSpec(Model):
    pool: str
    """The pool that the addresses are in. They are kept from every pool on its wire."""
    ips: tuple[values.HostText, ...]
    """The addresses."""
    namespace: str | None = None
    """Who may ask for them, with podnic.io/ip or a claim's spec.ips. Nobody if left out."""
    note: str = ""
    """For people, such as the number of a firewall ticket."""


class IPReservationStatus(Model):
    in_use: int | None = None
    """How many of the addresses a claim has."""
    conditions: tuple[Condition, ...] = ()
    """Ready is False if it needs mending, Exclusive if another namespace still has an address."""


class IPReservation(Resource):
    """Keeps addresses from pods that did not ask for them. It outlives any namespace."""

    KIND = "IPReservation"
    PLURAL = "ipreservations"

    spec: IPReservationSpec
    """The addresses, and who may ask for them."""
    status: IPReservationStatus = IPReservationStatus()
    """Whether it is in order."""

    @property
    def ips(self) -> list[values.IP]:
        """Those that can be read. A fault in one does not give the others away."""
        found = []
        for text in self.spec.ips:
            with suppress(ValueError):
                found.append(values.host_of(text))
        return list(dict.fromkeys(found))

    def problems(self) -> list[Problem]:
        return list(self._problems())

    def _problems(self) -> Iterator[Problem]:
        spec = self.spec
        yield from values.check("metadata.name", values.parse_name, self.name)
        yield from values.check("spec.pool", values.parse_short_name, spec.pool)
        yield from values.check("spec.namespace", values.parse_short_name, spec.namespace)
        if not 0 < len(spec.ips) <= MAX_IPS:
            yield Problem("spec.ips", f"list 1 to {MAX_IPS} addresses")
        for index, address in enumerate(spec.ips):
            yield from values.check(f"spec.ips[{index}]", values.host_of, address)
