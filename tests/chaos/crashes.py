"""What podnic's own logs show that it did not expect."""

import json


def crashes(services, switched_off=()):
    """Each traceback once, and each line that is no log record, such as the reason for an exit."""
    found = []
    for service in (*services, *switched_off):
        where = f"{service.log.parent.name}'s {service.log.stem}"
        for line in service.output().splitlines():
            if trouble := _trouble_in(line):
                found.append(f"{where}: {trouble}")
        if service in services and not service.running:
            found.append(f"{where} is not running")
    return list(dict.fromkeys(found))


def _trouble_in(line):
    try:
        return json.loads(line).get("traceback")
    except ValueError:
        return line
