"""Planning an installation, writing its files, and starting its services."""

import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from podnic.cli.systemd import units
from podnic.cli.systemd.reserved_nics import ReservedNICs
from podnic.model.errors import InvalidRequest, IOFailure
from podnic.store.urls import sqlite_path
from podnic_cni.install import replace_file

SERVICES = ("daemon", "controller")
_DAEMON_ONLY = ("PODNIC_NODE", "PODNIC_CNI_CONF_DIR", "PODNIC_BIN_DIR")
_RELOADS = ("udevadm control --reload", "networkctl reload", "nmcli general reload conf")
_COMMAND_SECONDS = 240


@dataclass(frozen=True)
class Plan:
    services: Sequence[str]
    files: Mapping[Path, str]
    directories: Sequence[Path]
    """Those that must exist before a sandboxed service can write to them."""
    bin_dir: Path | None = None
    """The shim's directory, if this run or an earlier one has named it."""


def plan(
    root: Path, services: Sequence[str], changes: Mapping[str, str], reserved: Sequence[str]
) -> Plan:
    """Everything that can be refused is refused here, before any file is written."""
    services = services or _default_services(root, changes)
    files, directories = {}, []
    for service in services:
        path = _settings_path(root, service)
        files[path] = _updated_settings(root, service, changes)
        writable = list(_writable_directories(units.read_settings(files[path])))
        unit = root / "etc/systemd/system" / units.unit_name(service)
        files[unit] = units.render_unit(service, sys.executable, writable)
        directories += [root / directory.lstrip("/") for directory in writable]
    if "daemon" in services:
        for name, text in ReservedNICs.parse(reserved).files().items():
            if reserved or not (root / name).exists():
                files[root / name] = text
    of_daemon = units.read_settings(files.get(_settings_path(root, "daemon"), ""))
    bin_dir = of_daemon.get("PODNIC_BIN_DIR")
    return Plan(services, files, directories, Path(bin_dir) if bin_dir else None)


def write(plan: Plan) -> None:
    for directory in plan.directories:
        directory.mkdir(parents=True, exist_ok=True)
    for path, text in plan.files.items():
        replace_file(path, text.encode(), 0o600 if path.suffix == ".env" else 0o644)


def start(services: Sequence[str]) -> None:
    """Return once each has told systemd that it is ready."""
    for reload in _RELOADS:
        with suppress(IOFailure):  # A host runs only some of these.
            _run(*reload.split())
    names = [units.unit_name(service) for service in services]
    _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", *names)
    for name in names:
        try:
            _run("systemctl", "restart", name)
        except IOFailure as error:
            raise IOFailure(
                f"{name} is installed but did not start",
                fix=f"see why with: journalctl -e -u {name}",
            ) from error


def links_with_addresses() -> list[str]:
    from podnic.net.netlink import addresses, links
    from podnic.net.netns.sandbox import Host

    with Host() as host:
        used = {each.index for each in addresses.listed(host) if not each.ip.is_link_local}
        return [link.name for link in links.listed(host) if link.index in used]


def _default_services(root: Path, changes: Mapping[str, str]) -> Sequence[str]:
    """A cluster's controller needs other credentials than a node's, so it must be asked for."""
    installed = [each for each in SERVICES if _settings_path(root, each).exists()]
    return installed or (["daemon"] if changes.get("PODNIC_STORE") == "kubernetes" else SERVICES)


def _updated_settings(root: Path, service: str, changes: Mapping[str, str]) -> str:
    text = _read(_settings_path(root, service))
    old = units.read_settings(text)
    if service != "daemon":
        changes = {name: value for name, value in changes.items() if name not in _DAEMON_ONLY}
    elif "PODNIC_NODE" not in old:
        changes = {"PODNIC_NODE": socket.gethostname().lower(), **changes}  # as kubelet does
    new = {**old, **changes}
    # Each node would get a store of its own, and hand out the same addresses.
    if "PODNIC_STORE" not in new and (root / "var/lib/kubelet").exists():
        raise InvalidRequest(
            "this host runs kubelet, so the store must be named", fix="pass --store kubernetes"
        )
    if new.get("PODNIC_STORE") == "kubernetes" and "KUBECONFIG" not in new:
        raise InvalidRequest(
            f"--store kubernetes needs credentials for the {service}", fix="pass --kubeconfig FILE"
        )
    return units.update_settings(service, text, changes)


def _writable_directories(settings: Mapping[str, str]) -> Iterator[str]:
    places = {name: settings.get(name) for name in ("PODNIC_STATE_DIR", "PODNIC_CNI_CONF_DIR")}
    if path := settings.get("PODNIC_SOCKET"):
        places["PODNIC_SOCKET"] = str(Path(path).parent)
    if store := sqlite_path(settings.get("PODNIC_STORE", "kubernetes")):
        places["PODNIC_STORE"] = str(store.parent)
    for name, directory in places.items():
        if directory:
            units.check_visible(name, directory)
            yield directory


def _settings_path(root: Path, service: str) -> Path:
    return root / "etc/podnic" / f"{service}.env"


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return ""
    except UnicodeError as error:
        raise InvalidRequest(
            f"{path} is not UTF-8, which systemd needs", fix="convert it"
        ) from error


def _run(*command: str) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise IOFailure(f"{' '.join(command)} failed: {error}") from error
    if done.returncode:
        raise IOFailure(f"{' '.join(command)} failed: {done.stderr}")
