"""A cgroup subtree for each node, which its kubelet takes for the whole machine."""

import contextlib
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from podnic.lab.cluster.programs import LabError

ROOT = Path("/sys/fs/cgroup")
PREFIX = "podnic-lab-"
KUBELET_NEEDS = {"cpu", "cpuset", "memory", "pids"}


def find_parents(membership: str, root: Path = ROOT) -> list[Path]:
    """Where a node's cgroups go, one per hierarchy. `membership` is /proc/self/cgroup."""
    own = {line.split(":")[1]: line.split(":", 2)[2].strip("/") for line in membership.splitlines()}
    unified = own.pop("", "")
    if own:  # version 1: below the caller's own, so that its limits still apply
        return [root / name.removeprefix("name=") / path for name, path in own.items()]
    # Version 2 hands no controller down from a cgroup with processes, such as the caller's.
    for ancestor in (Path(unified), *Path(unified).parents):
        if _listed(root / ancestor / "cgroup.subtree_control") >= KUBELET_NEEDS:
            return [root / ancestor]
    raise LabError(_why_not(root))


def create(parents: Iterable[Path]) -> list[Path]:
    name = f"{PREFIX}{os.getpid()}-{secrets.token_hex(4)}"
    cgroups = [parent / name for parent in parents]
    for cgroup in cgroups:
        try:
            cgroup.mkdir()
        except OSError as error:
            raise LabError(
                f"cannot create {cgroup} ({error.strerror}): kubelet needs writable cgroups, "
                "so run as root on a host or in a privileged container"
            ) from error
        if (cgroup / "tasks").exists() and (cgroup / "cpuset.cpus").exists():
            for setting in ("cpuset.cpus", "cpuset.mems"):  # in version 1 these start empty
                (cgroup / setting).write_text((cgroup.parent / setting).read_text())
    return cgroups


def entrance(cgroup: Path) -> Path:
    """The file to which a process writes 0 to join the node."""
    return (cgroup / "init" if (cgroup / "init").exists() else cgroup) / "cgroup.procs"


def remove(cgroup: Path) -> bool:
    """False while a process is left in it."""
    for directory, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return not cgroup.exists()


def remove_stale(parents: Iterable[Path]) -> None:
    """Empty cgroups are all that a killed lab leaves in the kernel."""
    for parent in parents:
        for cgroup in parent.glob(f"{PREFIX}*-*"):
            owner = cgroup.name.removeprefix(PREFIX).partition("-")[0]
            if not Path("/proc", owner).exists():
                remove(cgroup)


def _listed(path: Path) -> set[str]:
    return set(path.read_text().split())


def _why_not(root: Path) -> str:
    if absent := sorted(KUBELET_NEEDS - _listed(root / "cgroup.controllers")):
        return (
            f"kubelet needs the cgroup controllers {', '.join(absent)}, which {root} does not "
            "offer: enable them in the kernel, or delegate them to this container"
        )
    missing = sorted(KUBELET_NEEDS - _listed(root / "cgroup.subtree_control"))
    return (
        f"kubelet needs the cgroup controllers {', '.join(missing)}, which {root} does not hand "
        f"down: run `echo {' '.join('+' + name for name in missing)} > "
        f"{root}/cgroup.subtree_control` (in a container, first move its processes to a child)"
    )
