"""The rules that keep udev, NetworkManager and systemd-networkd off podnic's links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from podnic.cli.systemd.units import shipped
from podnic.model.errors import InvalidRequest

_OWN_LINKS, _LOOPBACK = ("podfwd*", "podnic*"), "lo"


@dataclass(frozen=True)
class ReservedNICs:
    patterns: tuple[str, ...]
    exceptions: tuple[str, ...]

    @classmethod
    def parse(cls, flags: Sequence[str]) -> Self:
        for flag in flags:
            # All three programs read * and ? alike. NetworkManager knows no brackets.
            if not re.fullmatch(r"!?[\w.*?-]+", flag, re.ASCII):
                raise InvalidRequest(
                    f"--reserve-nics {flag!r} is not a link's name with * and ? as wildcards",
                    fix="repeat the flag for more, and start an exception with !",
                )
        return cls(
            (*_OWN_LINKS, *(flag for flag in flags if not flag.startswith("!"))),
            (_LOOPBACK, *(flag[1:] for flag in flags if flag.startswith("!"))),
        )

    def check_spares(self, links_with_addresses: Sequence[str]) -> None:
        """Unmanaged, the host's own NIC would come up without its address at the next boot."""
        for name in links_with_addresses:
            if _matches(name, self.patterns) and not _matches(name, self.exceptions):
                raise InvalidRequest(
                    f"--reserve-nics matches {name}, which has an address of this host",
                    fix=f"add --reserve-nics '!{name}', or remove the address if podnic is to "
                    "have it",
                )

    def files(self) -> dict[str, str]:
        """By path, relative to the root directory."""
        entries = [f"interface-name:{pattern}" for pattern in self.patterns]
        entries += [f"except:interface-name:{pattern}" for pattern in self.exceptions]
        changes = {
            "etc/udev/rules.d/90-podnic.rules": {
                f'=="{"|".join(_OWN_LINKS)}"': f'=="{"|".join(self.patterns)}"',
                f'!="{_LOOPBACK}"': f'!="{"|".join(self.exceptions)}"',
            },
            "etc/NetworkManager/conf.d/90-podnic.conf": {
                ",".join(
                    [*entries[: len(_OWN_LINKS)], f"except:interface-name:{_LOOPBACK}"]
                ): ",".join(entries)
            },
            "etc/systemd/network/05-podnic.network": {
                f"Name={' '.join(_OWN_LINKS)}": f"Name={' '.join(self.patterns)}",
                f"Name=!{_LOOPBACK}": f"Name=!{' '.join(self.exceptions)}",
            },
        }
        return {path: _edit(shipped(path.rpartition("/")[2]), changes[path]) for path in changes}


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _edit(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        text = text.replace(old, new)
    return text
