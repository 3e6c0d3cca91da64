"""The API's actions, with their checks."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from podnic.lab.qingcloud.account import Account
from podnic.lab.qingcloud.resources import NIC, VM, Refusal

T = TypeVar("T")
Reply = dict[str, Any]


@dataclass(frozen=True)
class Call:
    parameters: Mapping[str, str]
    fate: str = "successful"
    """Of the job that it starts."""

    def text(self, name: str) -> str:
        if not self.parameters.get(name):
            raise Refusal(1100, f"InvalidRequestFormat, missing parameter [{name}]")
        return self.parameters[name]

    def items(self, name: str) -> list[str]:
        keys = (f"{name}.{number}" for number in itertools.count(1))
        return [self.parameters[key] for key in itertools.takewhile(self.parameters.get, keys)]

    def page(self, field: str, items: list[Reply]) -> Reply:
        offset = int(self.parameters.get("offset", 0))
        limit = min(int(self.parameters.get("limit", 20)), 100)
        return {field: items[offset : offset + limit], "total_count": len(items)}


def create_nics(account: Account, call: Call) -> Reply:
    network = _find(account.networks, call.text("vxnet"))
    count, addresses = int(call.parameters.get("count", 1)), call.items("private_ips")
    if not 1 <= count <= 252 or len(addresses) not in (0, count):
        raise Refusal(1100, "InvalidRequestFormat, count does not match private_ips")
    for address in addresses:
        account.check_address(network, address)
    name = call.parameters.get("nic_name", "")
    nics = [account.create_nic(network, name, address) for address in addresses or [""] * count]
    return {"nics": [{"nic_id": nic.id, "private_ip": nic.address} for nic in nics]}


def attach_nics(account: Account, call: Call) -> Reply:
    vm, nics = _find(account.vms, call.text("instance")), _batch(account, call)
    if vm.status != "running":
        raise Refusal(1400, f"PermissionDenied, resource [{vm.id}] is not running")
    if vm.zone != call.text("zone") and not account.switches.cross_zone_moves:
        raise Refusal(1400, f"PermissionDenied, resource [{vm.id}] is in another zone")
    if busy := next((nic for nic in nics if nic.vm or nic.job), None):
        return _wrong_state(account, "AttachNics", vm, f"[{busy.id}] is not available")
    if len(account.nics_on(vm.id)) + len(nics) > account.limits.nics_per_vm:
        raise Refusal(account.switches.full_code, f"instance [{vm.id}] has too many nics")
    return _start(account, "AttachNics", vm, nics, call.fate)


def detach_nics(account: Account, call: Call) -> Reply:
    nics = _batch(account, call)
    if primary := next((nic for nic in nics if nic.primary), None):
        raise Refusal(1400, f"PermissionDenied, [{primary.id}] is a primary nic")
    if idle := next((nic for nic in nics if not nic.vm or nic.job), None):
        return _wrong_state(account, "DetachNics", VM("", ""), f"[{idle.id}] is not in use")
    vm = account.vms[nics[0].vm]
    behaviour = account.switches.detach_from_down_vm if vm.down else "works"
    if behaviour == "refused":
        raise Refusal(1400, f"PermissionDenied, resource [{vm.id}] is not running")
    fate = {"fails": "failed", "hangs": "endless"}.get(behaviour, call.fate)
    return _start(account, "DetachNics", vm, nics, fate)


def delete_nics(account: Account, call: Call) -> Reply:
    nics = [_find(account.nics, each) for each in call.items("nics")]
    if busy := next((nic for nic in nics if nic.vm or nic.job), None):
        raise Refusal(1400, f"PermissionDenied, [{busy.id}] is in use")
    for nic in nics:
        account.delete_nic(nic)
    return {}


def modify_nic_attributes(account: Account, call: Call) -> Reply:
    nic, given = _find(account.nics, call.text("nic")), call.parameters
    if given.get("private_ip", nic.address) != nic.address:
        if nic.vm or nic.job:
            raise Refusal(1400, f"PermissionDenied, [{nic.id}] is in use")
        nic.address = account.check_address(account.networks[nic.network], given["private_ip"])
    nic.name = given.get("nic_name", nic.name)
    if "enable_aspoof" in given and account.switches.aspoof_controls_binding:
        nic.bound = given["enable_aspoof"] == "1"
    account.publish(nic)
    return {}


def describe_nics(account: Account, call: Call) -> Reply:
    views = account.visible_nics()
    unknown = set(call.items("nics")) - {view["nic_id"] for view in views}
    if unknown and (code := account.switches.unknown_nic_code):
        raise Refusal(code, f"ResourceNotFound, resource [{min(unknown)}] not found")
    for name, field in (("nics", "nic_id"), ("vxnets", "vxnet_id"), ("instances", "instance_id")):
        if wanted := call.items(name):
            views = [view for view in views if view[field] in wanted]
    if status := call.parameters.get("status"):
        views = [view for view in views if view["status"] == status]
    if text := call.parameters.get("nic_name"):
        matches = str.__eq__ if account.switches.name_match == "exact" else str.__contains__
        views = [view for view in views if matches(view["nic_name"] or "", text)]
    return call.page("nic_set", views)


def describe_vxnets(account: Account, call: Call) -> Reply:
    wanted = call.items("vxnets") or account.networks
    found = [each.describe() for each in account.networks.values() if each.id in wanted]
    return call.page("vxnet_set", found)


def describe_jobs(account: Account, call: Call) -> Reply:
    jobs = [_find(account.jobs, each) for each in call.items("jobs") or account.jobs]
    return call.page("job_set", [job.describe() for job in jobs])


ACTIONS: dict[str, Callable[[Account, Call], Reply]] = {
    "CreateNics": create_nics,
    "AttachNics": attach_nics,
    "DetachNics": detach_nics,
    "DeleteNics": delete_nics,
    "ModifyNicAttributes": modify_nic_attributes,
    "DescribeNics": describe_nics,
    "DescribeVxnets": describe_vxnets,
    "DescribeJobs": describe_jobs,
}


def _find(resources: Mapping[str, T], id: str) -> T:
    if id not in resources:
        raise Refusal(2100, f"ResourceNotFound, resource [{id}] not found")
    return resources[id]


def _batch(account: Account, call: Call) -> list[NIC]:
    ids, limit = call.items("nics"), account.switches.batch_limit
    if not 1 <= len(ids) <= limit:
        raise Refusal(1100, f"InvalidRequestFormat, give 1 to {limit} nics")
    return [_find(account.nics, each) for each in ids]


def _wrong_state(account: Account, action: str, vm: VM, message: str) -> Reply:
    if code := account.switches.wrong_state_code:
        raise Refusal(code, f"PermissionDenied, {message}")
    return {"job_id": account.start_job(action, vm, [], "failed").id}


def _start(account: Account, action: str, vm: VM, nics: list[NIC], fate: str) -> Reply:
    running = any(job.vm == vm.id and job.ended is None for job in account.jobs.values())
    if running and account.switches.concurrent_jobs == "refused":
        raise Refusal(1400, f"PermissionDenied, resource [{vm.id}] is updating")
    return {"job_id": account.start_job(action, vm, nics, fate).id}
