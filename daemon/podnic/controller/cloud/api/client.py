"""The actions that podnic uses. Each raises CloudError."""

from collections.abc import Iterator, Sequence

from podnic.controller.cloud.api import replies
from podnic.controller.cloud.api.errors import CloudError
from podnic.controller.cloud.api.replies import Job, NewNIC, SeenNIC, SeenVxNet
from podnic.controller.cloud.api.signing import Parameters
from podnic.controller.cloud.api.transport import Transport

PAGE = 100
IDS_PER_REQUEST = 50
"""Keeps a URL well under 8 KiB."""
_BASIC_NETWORK = 2


class Client:
    def __init__(self, transport: Transport) -> None:
        self._call = transport.call

    def create_nic(self, vxnet_id: str, name: str, address: str) -> NewNIC:
        """One at a time: a call has one name, and the name is how a lost reply is found again."""
        asked: Parameters = {
            "vxnet": vxnet_id,
            "nic_name": name,
            "count": 1,
            "private_ips": [address],
        }
        return self._call("CreateNics", asked, replies.Created).nics[0]

    def attach_nics(self, nic_ids: Sequence[str], instance_id: str) -> str:
        asked = {"nics": nic_ids, "instance": instance_id}
        return self._call("AttachNics", asked, replies.Started).job_id

    def detach_nics(self, nic_ids: Sequence[str]) -> str:
        return self._call("DetachNics", {"nics": nic_ids}, replies.Started).job_id

    def delete_nics(self, nic_ids: Sequence[str]) -> None:
        self._call("DeleteNics", {"nics": nic_ids}, replies.Reply)

    def modify_nic(self, nic_id: str, name: str, address: str = "") -> None:
        asked = {"nic": nic_id, "nic_name": name} | ({"private_ip": address} if address else {})
        self._call("ModifyNicAttributes", asked, replies.Reply)

    def describe_nics(self, by: str, ids: Sequence[str]) -> list[SeenNIC]:
        """`by` is nics, vxnets or instances. With no ids there is no call, and no result."""
        return [nic for chunk in _chunks(ids) for nic in self._all_pages({by: chunk})]

    def describe_vxnet(self, vxnet_id: str) -> SeenVxNet | None:
        # A basic network is listed only on request.
        for extra in ({}, {"vxnet_type": _BASIC_NETWORK}):
            page = self._call("DescribeVxnets", {"vxnets": [vxnet_id], **extra}, replies.VxNetPage)
            for each in page.vxnet_set:
                if each.vxnet_id == vxnet_id:
                    return each
        return None

    def describe_jobs(self, job_ids: Sequence[str]) -> list[Job]:
        pages = (
            self._call("DescribeJobs", {"jobs": chunk, "limit": PAGE}, replies.JobPage)
            for chunk in _chunks(job_ids)
        )
        return [job for page in pages for job in page.job_set]

    def _all_pages(self, filters: Parameters) -> list[SeenNIC]:
        """Pages overlap by one NIC, which shows whether a deletion has shifted the list."""
        found: list[SeenNIC] = []
        while True:
            overlap = [nic.nic_id for nic in found[-1:]]
            asked = {**filters, "offset": len(found) - len(overlap), "limit": PAGE}
            page = self._call("DescribeNics", asked, replies.NICPage)
            again, new = page.nic_set[: len(overlap)], page.nic_set[len(overlap) :]
            found += new
            complete = len(found) >= page.total_count
            if [nic.nic_id for nic in again] != overlap or not (new or complete):
                raise CloudError("QingCloud's list of NICs changed while podnic was reading it")
            if complete:
                return found


def _chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + IDS_PER_REQUEST] for at in range(0, len(ids), IDS_PER_REQUEST))
