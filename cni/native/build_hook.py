"""Adds the C shim to the wheel where it compiles. Without it the wheel is pure Python."""

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = Path(__file__).parent
TARGET = "podnic_cni/native-shim"
FLAGS = ["-O2", "-s", "-Wall", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong"]


def compile_shim(output: Path) -> str | None:
    """Build it, static if the libraries allow. Returns why that failed, or None."""
    command = [
        *shlex.split(os.environ.get("CC") or "cc"),
        *FLAGS,
        *shlex.split(os.environ.get("CFLAGS", "")),
        *map(str, sorted(SOURCES.glob("*.c"))),
        *shlex.split(os.environ.get("LDFLAGS", "")),
        *["-lnghttp2", "-ljansson", "-o", str(output)],
    ]
    for linking in (["-static"], []):
        try:
            result = subprocess.run([*command, *linking], capture_output=True, text=True)
        except OSError as error:
            return str(error)
        if result.returncode == 0:
            return None
    return result.stderr


class NativeShimHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        editable = version == "editable"
        shim = SOURCES.parent / TARGET if editable else Path(self._scratch.name, "shim")
        if reason := compile_shim(shim):
            shim.unlink(missing_ok=True)
            self.app.display_warning(
                "Leaving out the C shim, which needs a C compiler and the headers of libnghttp2 "
                f"and jansson. The Python shim takes its place.\n{reason}"
            )
        elif not editable:
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(shim)] = TARGET
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
