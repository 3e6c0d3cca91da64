"""Takes this process away from the machine's network and files, so the demo can leave nothing."""

import ctypes
import os
import tempfile
from pathlib import Path

from podnic.model.errors import PodnicError

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x00020000, 0x10000000, 0x40000000
_RECURSIVELY_PRIVATE = 0x4000 | 0x40000
_SCRATCH = "/dev/shm"
# The ways that distributions forbid user namespaces: the setting, its bad value, and a good one.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "10000"),
)

_libc = ctypes.CDLL(None, use_errno=True)


def isolate() -> None:
    """Call it before any thread starts: only a lone thread may enter a user namespace."""
    advice = _advice()  # Afterwards /proc/sys shows the new namespace's settings.
    try:
        if _libc.unshare(_NEW_MOUNTS | _NEW_NETWORK):
            _become_root_of_own_namespaces()
        # Scratch files go in memory that only the demo sees, so that even SIGKILL leaves none.
        _check(_libc.mount(None, b"/", None, _RECURSIVELY_PRIVATE, None))
        _check(_libc.mount(b"podnic", _SCRATCH.encode(), b"tmpfs", 0, None))
    except OSError as error:
        raise PodnicError(
            f"the demo may not make namespaces here ({error.strerror})", fix=f"{advice}"
        ) from error
    tempfile.tempdir = os.environ["TMPDIR"] = _SCRATCH
    # These would point the demo's daemons at the machine's real directories and servers.
    for name in list(os.environ):
        if name.startswith("PODNIC_") or name.lower().endswith("_proxy"):
            del os.environ[name]


def _become_root_of_own_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEW_USER | _NEW_MOUNTS | _NEW_NETWORK))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def _advice() -> str:
    for name, bad, good in _SWITCHES:
        setting = Path("/proc/sys", name.replace(".", "/"))
        if os.access(setting, os.R_OK) and setting.read_text().strip() == bad:
            return f"run it with sudo, or allow user namespaces: sudo sysctl {name}={good}"
    return "run it with sudo, and if this is a container, start that with --privileged"


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
