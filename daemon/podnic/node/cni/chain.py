"""What later plugins have made of an interface, as the result of the whole chain tells."""

import json
from contextlib import suppress
from pathlib import Path

from podnic.model import values
from podnic.model.attachment import Attachment
from podnic.model.errors import InvalidRequest
from podnic.net.netns.namespace_paths import on_node
from podnic.node.cni.config import PrevResult

_CACHES = ("/var/lib/cni/multus/results", "/var/lib/cni/results")
"""Where Multus and the runtimes keep each chain's result."""


def followed(record: Attachment, result: PrevResult) -> Attachment:
    """The record, with what the result no longer lists noted as dropped."""
    if record.config is None:
        return record
    try:
        ips = {values.host_of(each.address) for each in result.ips}
    except ValueError as error:
        raise InvalidRequest(f'config key "prevResult.ips": {error}') from None
    hops = {(each.dst, each.gw) for each in result.routes}
    dropped = (
        *(str(ip) for ip in record.claim.ips if ip not in ips),
        *(r.dst for r in record.config.routes if not hops & {(r.dst, r.gw), (r.dst, "")}),
    )
    return record if dropped == record.dropped else record.replace(dropped=dropped)


def as_cached(record: Attachment) -> Attachment:
    """containerd sends no CHECK, so only its cache tells."""
    name = f"{record.network}-{record.container_id}-{record.interface}"
    for path in filter(None, (on_node(f"{cache}/{name}") for cache in _CACHES)):
        with suppress(OSError, ValueError, LookupError, TypeError, InvalidRequest):
            result = json.loads(Path(path).read_bytes())["result"]
            return followed(record, PrevResult.model_validate(result))
    return record
