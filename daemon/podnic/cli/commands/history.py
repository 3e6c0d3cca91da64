"""podnic history"""

import json
from enum import StrEnum
from typing import Annotated

import typer

from podnic.cli import terminal
from podnic.cli.options import DEFAULT_STORE, StoreOption
from podnic.model.errors import InvalidRequest


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def register(app: typer.Typer) -> None:
    app.command()(history)


def history(
    ip: Annotated[str, typer.Argument(metavar="IP", help="The address.")],
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Only who had it then: RFC 3339, a date for that whole day, or such as '3h ago'.",
        ),
    ] = None,
    output: Annotated[
        Output, typer.Option("--output", "-o", help='The format. JSON is {"items": [...]}.')
    ] = Output.TABLE,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Say who had an address, where and when.

    It still answers once the claim and its namespace are gone.
    """
    from podnic.cli import stores
    from podnic.cli.views import columns, moments, times
    from podnic.cli.views.table import Table
    from podnic.ipam import history
    from podnic.model import values
    from podnic.model.base import now

    for problem in values.check("IP", values.host_of, ip):
        raise InvalidRequest(str(problem))
    address = values.host_of(ip)
    period = None if at is None else moments.parse(at, now())
    with stores.existing_store(store) as opened:
        holds = history.holds_of(opened, address)
    holds = [each for each in holds if not period or history.overlaps(each, *period)]
    if output is Output.JSON:
        print(json.dumps({"items": [each.to_wire() for each in holds]}, indent=2))
    elif holds:
        Table().print(list(map(columns.hold, holds)))
    else:
        ends = " to ".join(dict.fromkeys(map(times.stamp, period or ())))
        when = f" {'from' if ' ' in ends else 'at'} {ends}" if ends else ""
        terminal.complain(f"no hold of {address} is on record{when}")
    stores.fail_if_incomplete(opened)
