"""The command lines of BGP speakers, with the configs that podnic ships."""

from importlib.resources import files
from pathlib import Path

SUBNET_V4, SUBNET_V6 = "203.0.113.0/24", "2001:db8:76::/64"
"""For pods. No link of a lab has these."""

# FRR insists on its group, which only its package makes. The mount is private to the script.
_FRR = """
echo frrvty:x:0:root | cat /etc/group - >"$1/group" && mount --bind "$1/group" /etc/group
export LD_LIBRARY_PATH="$2"
for each in zebra bgpd; do
  setpriv --pdeathsig KILL "$2/$each" -u root -g root -P 0 -f "$1/$each.conf" -i "$1/$each.pid" \\
    -z "$1/zserv" --vty_socket "$1" --log stdout --log-level warnings &
  while [ ! -S "$1/zserv" ] && kill -0 $!; do sleep 0.05; done
done
wait
"""


def router(bird: Path | str, directory: Path) -> list[str]:
    return _bird(bird, directory, _read("router.conf"))


def bird_on_node(
    bird: Path | str, directory: Path, number: int, peers: tuple[str, str]
) -> list[str]:
    return _bird(bird, directory, _filled("bird.conf", number, peers))


def frr_on_node(programs: Path, directory: Path, number: int, peers: tuple[str, str]) -> list[str]:
    """`programs` has zebra, bgpd and their libraries."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "zserv").unlink(missing_ok=True)
    (directory / "zebra.conf").write_text("")
    (directory / "bgpd.conf").write_text(_filled("frr.conf", number, peers))
    return ["unshare", "--mount", "sh", "-ec", _FRR, "frr", str(directory), str(programs)]


def _bird(program: Path | str, directory: Path, config: str) -> list[str]:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "bird.conf").write_text(config)
    return [str(program), "-f", "-c", f"{directory}/bird.conf", "-s", f"{directory}/bird.ctl"]


def _filled(name: str, number: int, peers: tuple[str, str]) -> str:
    text = _read(name).replace("65001", str(65000 + number))
    return text.replace("192.0.2.1", peers[0]).replace("2001:db8::1", peers[1])


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text()
