"""CNI error codes, exit statuses and the reasons of events."""

from collections.abc import Iterator

from hack.reference_pages import meanings, source
from hack.reference_pages.markdown import code, table
from podnic.model import errors
from podnic_cni import failure

_STATUSES = [
    ("0", "Done."),
    ("1", "A fault, named on stderr with its fix. For `podnic doctor`, a finding that is a fault."),
    ("2", "A wrong command line."),
    ("130", "Ctrl-C."),
]


def blocks() -> Iterator[str]:
    of_daemon = (each.cni_code for each in vars(errors).values() if isinstance(each, type))
    of_shim = (value for name, value in vars(failure).items() if name.isupper())
    yield "# Errors"
    yield "## CNI error codes"
    yield (
        "A failed call prints `cniVersion`, `code` and `msg` as JSON on stdout, and exits "
        "non-zero. `msg` names the cause and the fix. kubelet copies it into the pod's events."
    )
    codes = meanings.of("codes", map(str, (*of_daemon, *of_shim)))
    yield table(("Code", "Meaning"), codes.items())
    yield "## Exit statuses"
    yield table(("Status", "Meaning"), _STATUSES)
    yield "## Events"
    yield (
        "`kubectl describe` shows them; with SQLite they are in the log. An object whose `Ready` "
        "condition turns `False` for a fault also gets an event, with that condition's reason."
    )
    reasons = meanings.of("events", source.event_reasons()).items()
    yield table(("Reason", "Meaning"), [(code(reason), meaning) for reason, meaning in reasons])
