"""Finding the programs that hack/setup installs."""

import os
import shutil
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TOOLS = REPOSITORY / ".tools" / "bin"
CNI_PLUGINS = REPOSITORY / ".tools" / "lib" / "cni"


def tool(name):
    """The path of a program: the project's own copy if there is one, else the system's."""
    directories = [str(TOOLS), os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"]
    path = shutil.which(name, path=os.pathsep.join(directories))
    assert path, f"{name} is not installed: run hack/setup"
    return path
