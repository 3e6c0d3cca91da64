"""`podnic install-cni`."""

from pathlib import Path
from typing import Annotated

import typer

from podnic.model.errors import InvalidRequest, IOFailure


def register(app: typer.Typer) -> None:
    app.command("install-cni")(install_cni)


def install_cni(
    bin_dir: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Where the runtime finds plugins, often /opt/cni/bin."),
    ],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help='The "type" that network configs use.')
    ] = "podnic",
) -> None:
    """Install the shim, the CNI plugin that the container runtime calls."""
    from podnic_cni.install import install

    try:
        installed = install(bin_dir, name)
    except ValueError as error:
        raise InvalidRequest(f"--name: {error}", fix="give the directory with --bin-dir") from error
    except OSError as error:
        raise IOFailure(
            f"cannot install {bin_dir / name}: {error.strerror}",
            fix="--bin-dir must be a directory that you may write to",
        ) from error
    print(f"installed the {installed.kind} shim as {installed.path}")
    if installed.kind == "Python":
        print(
            "It starts slowly, and needs this Python environment. For the native one, install "
            "podnic again with gcc, libnghttp2-dev and libjansson-dev present."
        )
