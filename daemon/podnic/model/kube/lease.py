"""The Lease that says which controller leads. Its times are for display: nobody compares them."""

from datetime import datetime

from podnic.model.base import Model, Resource


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(Resource):
    API_VERSION = "coordination.k8s.io/v1"
    KIND = "Lease"
    PLURAL = "leases"
    NAMESPACED = True

    spec: LeaseSpec = LeaseSpec()

    def held_by(self, identity: str, seconds: int, at: datetime) -> "Lease":
        """Acquired or renewed."""
        stamp = at.strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # The API server takes only microseconds.
        renewed = self.with_spec(lease_duration_seconds=seconds, renew_time=stamp)
        if self.spec.holder_identity == identity:
            return renewed
        transitions = self.spec.lease_transitions + bool(self.uid)
        return renewed.with_spec(
            holder_identity=identity, acquire_time=stamp, lease_transitions=transitions
        )

    def given_up(self) -> "Lease":
        return self.with_spec(holder_identity="")
