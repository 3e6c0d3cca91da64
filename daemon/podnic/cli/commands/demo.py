"""`podnic demo`."""

import signal
import sys
from typing import Annotated, Literal, NoReturn

import typer

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    provider: Annotated[
        Literal["macvlan", "device", "qingcloud", "routed"],
        typer.Option(help="How a pod gets its NIC."),
    ] = "macvlan",
) -> None:
    """Move a pod between two throwaway nodes, under traffic. It touches nothing on this machine."""
    from podnic.lab.demo.isolation import isolate

    isolate()
    for number in _STOP_SIGNALS:
        signal.signal(number, _stop)

    from podnic.lab.demo.story import play

    play(provider)


def _stop(number: int, _: object) -> NoReturn:
    """Unwind once. A second Ctrl-C ends the process, and the kernel clears up the rest."""
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_DFL)
    sys.exit(128 + number)
