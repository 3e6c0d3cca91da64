"""podnic crds"""

import sys

import typer


def register(app: typer.Typer) -> None:
    app.command()(crds)


def crds() -> None:
    """Print the CustomResourceDefinitions, for `kubectl apply -f -`."""
    import json

    import yaml

    from podnic.model.crds.definitions import definitions

    # Going through JSON unshares the repeated parts, which YAML would print as aliases.
    documents = json.loads(json.dumps(definitions()))
    yaml.safe_dump_all(documents, sys.stdout, sort_keys=False, explicit_start=True, width=100)
