"""Every command and flag, with its variable and default."""

import inspect
from collections.abc import Iterator
from enum import EnumType
from typing import Any, get_args, get_type_hints

from hack.reference_pages import meanings
from hack.reference_pages.markdown import code, table
from podnic.cli import main
from podnic.migrate.startup import DISABLE_VARIABLE, NAMESPACE_VARIABLE


def blocks() -> Iterator[str]:
    leaves = [
        (" ".join(("podnic", *path)), command)
        for path, command in main.walk(main.build())
        if not hasattr(command, "commands")
    ]
    yield "# Commands"
    yield table(
        ("Command", "Does"),
        [(f"[{name}](#{name.replace(' ', '-')})", _help(each)[0]) for name, each in leaves],
    )
    yield (
        "A flag counts before its variable. `podnic --version` prints the version, and "
        "`podnic --install-completion` sets up completion for your shell. Where the package's "
        "`kubectl-podnic` is on the PATH, `kubectl podnic` is the same program, with "
        "`--store kubernetes` as its default."
    )
    for name, command in leaves:
        yield f"## {name}"
        yield from _help(command)
        if command.params:
            yield table(("Argument or flag", "Variable", "Default", "Meaning"), _rows(command))
    yield "## Other variables"
    of_migration = (DISABLE_VARIABLE, NAMESPACE_VARIABLE, "CONFIGMAP_NAME", "CONFIGMAP_NAMESPACE")
    described = meanings.of("variables", ("KUBECONFIG", "NO_COLOR", *of_migration)).items()
    yield table(("Variable", "Meaning"), [(code(name), meaning) for name, meaning in described])


def _help(command: Any) -> list[str]:
    return [" ".join(part.split()) for part in inspect.cleandoc(command.help).split("\n\n")]


def _rows(command: Any) -> Iterator[tuple[str, ...]]:
    hints = get_type_hints(inspect.unwrap(command.callback))
    for each in command.params:
        is_flag = each.param_type_name == "option"
        names = ", ".join(each.opts) if is_flag else ""
        value = each.metavar or "|".join(_choices(hints[each.name]))
        default = getattr(each.default, "value", each.default)
        shown = "required" if each.required else code(default) if default else ""
        variable = code(each.envvar) if each.envvar else ""
        yield code(f"{names} {value}".strip()), variable, shown, each.help or ""


def _choices(hint: Any) -> list[str]:
    if isinstance(hint, EnumType):
        return [member.value for member in hint]
    if isinstance(hint, str):
        return [hint]
    return [choice for inner in get_args(hint) for choice in _choices(inner)]
