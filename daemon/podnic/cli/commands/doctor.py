"""podnic doctor"""

from pathlib import Path
from typing import Annotated

import typer

from podnic.cli import terminal
from podnic.cli.options import DEFAULT_SOCKET, SocketOption

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    socket: SocketOption = DEFAULT_SOCKET,
    bin_dir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the runtime looks for CNI plugins.")
    ] = Path("/opt/cni/bin"),
) -> None:
    """Check this node and its pods. Exits non-zero on a fault."""
    from podnic.node.doctor.client import examine

    faults = 0
    for finding in examine(Path(socket), bin_dir):
        faults += finding.level == "fault"
        level = terminal.paint(f"{finding.level:8}", _COLOURS[finding.level])
        print(level, terminal.printable(f"{finding.subject}: {finding.message}"))
        if finding.fix:
            terminal.say(f"{'':8} fix: {finding.fix}")
    if faults:
        raise typer.Exit(1)
