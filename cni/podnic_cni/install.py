"""Putting a shim into a CNI bin directory."""

import os
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# The wheel build puts it here when it finds a compiler and the libraries.
NATIVE_SHIM = Path(__file__).with_name("native-shim")
_MAX_SHEBANG_BYTES = 127


@dataclass(frozen=True)
class Installed:
    path: Path
    kind: Literal["C", "Python"]


def install(
    bin_dir: str | os.PathLike[str], name: str = "podnic", prefer_native: bool = True
) -> Installed:
    """Create or replace `bin_dir/name`. A runtime sees the old file or the new, never a part."""
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not a file name")
    path = Path(bin_dir, name)
    if prefer_native and _native_shim_runs():
        replace_file(path, NATIVE_SHIM.read_bytes(), 0o755)
        return Installed(path, "C")
    replace_file(path, _launcher(sys.executable), 0o755)
    return Installed(path, "Python")


def replace_file(path: Path, content: bytes, mode: int) -> None:
    """Write a file whole or not at all, also while the old one is being executed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".podnic-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def _native_shim_runs() -> bool:
    """It may be absent, or linked against libraries that only the build machine had."""
    try:
        subprocess.run(
            [NATIVE_SHIM],
            env={"CNI_COMMAND": "VERSION"},
            input=b"",
            capture_output=True,
            timeout=30,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _launcher(python: str) -> bytes:
    # -E and -P: neither the runtime's environment nor the bin directory may shadow our modules.
    start = f"#!{python} -EP"
    if len(os.fsencode(start)) > _MAX_SHEBANG_BYTES or len(python.split()) > 1:
        # The kernel cannot run such a line. This one is a command to sh and a string to Python.
        start = f"#!/bin/sh\n'''exec' {shlex.quote(python)} -EP \"$0\"\n'''"
    return os.fsencode(f"{start}\nfrom podnic_cni.shim import main\n\nraise SystemExit(main())\n")
