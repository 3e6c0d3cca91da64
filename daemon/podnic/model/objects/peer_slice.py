"""PeerSlice: how the controller tells daemons which addresses a policy's selector stands for."""

from podnic.model.base import GROUP, Model, Resource

GROUP_LABEL = f"{GROUP}/peer-group"


class PeerSliceSpec(Model):
    selects: str = ""
    """Only in the slice that has the group's own name, which comes last: the selector, in words."""
    members: tuple[str, ...] = ()
    """Addresses from one block of 256. For a named port, a space and its number follow each."""


class PeerSlice(Resource):
    """Some of the pods that a network policy names as peers. Only the controller writes it."""

    KIND = "PeerSlice"
    PLURAL = "peerslices"

    spec: PeerSliceSpec = PeerSliceSpec()
    """The addresses."""

    @property
    def group(self) -> str:
        return self.metadata.labels.get(GROUP_LABEL, "")
