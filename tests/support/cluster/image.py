"""Building the real Containerfile with no image registry: mmdebstrap supplies the base image."""

import fcntl
import functools
import hashlib
import os
import shlex
import ssl
import subprocess
from pathlib import Path

from tests.support.tools import REPOSITORY, tool

NAME = "lab.local/podnic"
CACHE = Path.home() / ".cache" / "podnic" / "images"
"""What later runs reuse. Deleting it costs only time."""

_BASE = "localhost/debian:12"
_CONTAINERFILE = REPOSITORY / "packaging" / "Containerfile"
# As in Debian's slim images: apt starts no service, unpacks no manuals, and skips fsync.
_LIKE_AN_IMAGE = [
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "info", "locale", "man")),
    '--aptopt=Acquire::Languages "none"',
    '--customize-hook=printf "#!/bin/sh\\nexit 101\\n" | install /dev/stdin '
    '"$1/usr/sbin/policy-rc.d"',
]


@functools.cache
def build():
    """Return the name of an image of today's source, building it unless somebody has."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        name = f"{NAME}:{_digest_of_source()}"
        if not _exists(_BASE):
            _build_base()
        if not _exists(name):
            _build_image(name)
    return name


def buildah_command(*arguments):
    storage = [f"--root={CACHE}/root", f"--runroot={CACHE}/run", "--storage-driver=overlay"]
    return [tool("buildah"), *storage, *arguments]


def buildah(*arguments, check=True):
    return _run(*buildah_command(*arguments), check=check)


def _run(*command, check=True):
    """In namespaces: a package's script can signal nobody, and a killed build leaves nothing."""
    private = ["--mount", "--pid", "--ipc", "--uts", "--mount-proc", "--kill-child"]
    done = subprocess.run(
        [tool("setpriv"), "--pdeathsig=KILL", tool("unshare"), *private, *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=800,
    )
    assert not (check and done.returncode), f"{command}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done


def _exists(name):
    return buildah("inspect", "--type=image", name, check=False).returncode == 0


def _digest_of_source():
    paths = [_CONTAINERFILE, REPOSITORY / "pyproject.toml"]
    paths += [path for top in ("cni", "daemon", "proto") for path in (REPOSITORY / top).rglob("*")]
    files = sorted(path for path in paths if "__pycache__" not in path.parts and path.is_file())
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def _build_base():
    container = buildah("from", "scratch").stdout.strip()
    # Straight into the container. The mount lasts only as long as the shell that made it.
    bootstrap = [tool("mmdebstrap"), "--variant=apt", *_LIKE_AN_IMAGE, "bookworm"]
    mount = shlex.join(buildah_command("mount", container))
    _run("sh", "-ec", f'root=$({mount}); {shlex.join(bootstrap)} "$root"')
    buildah("config", "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, _BASE)


def _build_image(name):
    # Where a proxy signs the package indexes, only this machine's authorities know it.
    authorities = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    (CACHE / "pip.conf").write_text("[global]\ncert = /etc/pip-authorities.crt\n")
    buildah(
        "build",
        "--isolation=chroot",
        "--pull-never",
        f"--layers={str('CI' not in os.environ).lower()}",  # they only speed up a second build
        f"--volume={authorities}:/etc/pip-authorities.crt:ro",
        f"--volume={CACHE}/pip.conf:/etc/pip.conf:ro",
        f"--build-arg=BASE={_BASE}",
        f"--file={_CONTAINERFILE}",
        f"--tag={name}",
        REPOSITORY,
    )
