"""The `podnic` program: finds the commands, and turns every expected fault into one line."""

import importlib
import os
import pkgutil
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from podnic.cli import commands, options, terminal
from podnic.model.errors import PodnicError

# These say what to do instead of the command, or to what, so a stray variable must not set them.
_WITHOUT_VARIABLE = ("--version", "--install-completion", "--show-completion", "--selector")


def main() -> NoReturn:
    _replace_closed_streams()
    as_plugin = Path(sys.argv[0]).name == "kubectl-podnic"
    status = run(sys.argv[1:], options.KUBECTL_PLUGIN if as_plugin else "podnic")
    try:
        sys.stdout.flush()
    except OSError as error:
        sys.stdout = None  # Or Python would try again as it exits, and print its own complaint.
        if not (status or isinstance(error, BrokenPipeError)):
            status = _fail(f"stdout: {error.strerror}", 1)
    sys.exit(status)


def _replace_closed_streams() -> None:
    """Python makes them None. In this order each also gets its own descriptor back."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def run(arguments: Sequence[str], program: str = "podnic") -> int:
    """Run one command line, and return its exit status."""
    terminal.hinted_store.set(options.DEFAULT_STORE)
    try:
        status = build().main(
            list(arguments) or ["--help"],
            prog_name=program,
            complete_var="_PODNIC_COMPLETE",
            standalone_mode=False,
        )
    except terminal.SeveralFaults as error:
        for line in error.lines:
            terminal.complain(line)
        return 1
    except PodnicError as error:
        return _fail(str(error), 1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}", 1)
    except typer.Abort:
        return _fail("stopped; nothing was changed", 1)
    except typer.TyperException as error:
        return _fail(_describe_misuse(error, program), 2)
    return status if isinstance(status, int) else 0


def build() -> Any:
    """The tree of commands, as typer runs it."""
    width = min(shutil.get_terminal_size((100, 0)).columns, 100) - 2
    app = typer.Typer(
        name="podnic",
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "terminal_width": width},
    )
    app.callback()(_podnic)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    root = typer.main.get_command(app)
    flags = typer.Typer(add_completion=False)
    flags.command()(options.kubectl_flags)
    of_kubectl = typer.main.get_command(flags).params
    for parameter in of_kubectl:
        parameter.expose_value = False
    for path, command in walk(root):
        if any(each.name == "store" for each in command.params) and path != ("install-systemd",):
            command.params += of_kubectl
        for parameter in command.params:
            _add_variable(parameter)
    return root


def walk(command: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every command of the tree, with the words that lead to it."""
    yield path, command
    for name, below in sorted(getattr(command, "commands", {}).items()):
        yield from walk(below, (*path, name))


def _add_variable(parameter: Any) -> None:
    flag = next((name for name in parameter.opts if name.startswith("--")), None)
    if flag and flag not in _WITHOUT_VARIABLE and not parameter.envvar:
        parameter.envvar = f"PODNIC_{flag[2:].upper().replace('-', '_')}"
        parameter.show_envvar = True


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"podnic {version('podnic')}")
        raise typer.Exit


def _podnic(
    store: Annotated[
        str | None,
        typer.Option("--store", metavar="URL", help="The same as --store after the command."),
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Gives a pod a real NIC, and moves its address and MAC with it across nodes."""


def _describe_misuse(error: Any, program: str) -> str:
    context = getattr(error, "ctx", None)
    command = context.command_path if context else program
    return f"{error.format_message().rstrip('. ')} (see {command} --help)"


def _fail(message: str, status: int) -> int:
    terminal.complain(message)
    return status
