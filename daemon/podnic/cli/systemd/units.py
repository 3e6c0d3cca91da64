"""The text of the units and of their environment files."""

import re
from collections.abc import Mapping, Sequence
from importlib import resources

from podnic.model.errors import InvalidRequest

_SETTINGS_HEADER = """\
# The flags of `podnic {service}`, as variables: --log-level debug is PODNIC_LOG_LEVEL=debug.
# After a change: systemctl restart podnic-{service}
"""
# PrivateTmp gives each service its own of these.
_HIDDEN = ("/tmp/", "/var/tmp/")


def shipped(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()


def unit_name(service: str) -> str:
    return f"podnic-{service}.service"


def render_unit(service: str, python: str, writable: Sequence[str]) -> str:
    """The shipped unit, running this Python, with more directories that it may write to."""
    if re.search(r"""["'\\]""", python):
        raise InvalidRequest(
            "systemd runs no program with quotes in its path", fix=f"move {python}"
        )
    lines = [f"ExecStart={_word(python)} -P -m podnic {service}"]
    lines += [f"ReadWritePaths={_word('-' + directory)}" for directory in writable]
    return shipped(unit_name(service)).replace(f"ExecStart=podnic {service}", "\n".join(lines))


def check_visible(what: str, path: str) -> None:
    if f"{path}/".startswith(_HIDDEN):
        raise InvalidRequest(
            f"{what} is at {path}, but the services cannot see temporary directories", fix="move it"
        )


def read_settings(text: str) -> dict[str, str]:
    """The assignments of an EnvironmentFile that stand on one line each."""
    found = re.findall(r"^[ \t]*(\w+)[ \t]*=(.*)$", text, re.MULTILINE)
    return {name: _unquote(value.strip()) for name, value in found}


def update_settings(service: str, text: str, changes: Mapping[str, str]) -> str:
    """Set these variables, and keep whatever else the operator has written."""
    lines = (text or _SETTINGS_HEADER.format(service=service)).splitlines()
    kept = [line for line in lines if not changes.keys() & read_settings(line)]
    added = [f"{name}={_quote(value)}" for name, value in changes.items()]
    return "\n".join([*kept, *added, ""])


def _word(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _one_line(text)).replace("%", "%%") + '"'


def _quote(value: str) -> str:
    if re.fullmatch(r"[\w/:.,@+-]*", value, re.ASCII):
        return value
    return '"' + re.sub(r'["\\$`]', r"\\\g<0>", _one_line(value)) + '"'


def _unquote(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    return value[1:-1] if value[0] == "'" else re.sub(r'\\(["\\$`])', r"\1", value[1:-1])


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise InvalidRequest(
            f"{text!r} has a character that systemd's files cannot hold", fix="rename it"
        )
    return text
