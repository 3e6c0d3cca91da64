"""The objects, CNI configs and command lines in the manual's blocks work."""

import json
import re

import pytest
import typer

from podnic.cli import main
from podnic.model.base import API_VERSION
from podnic.node.cni.call import Call, decode_stdin
from podnic.node.cni.requested import settings_of_config
from podnic_cni import config as shim
from tests.support.pages import PAGES, podnic_commands_in

NEED_ONLY_A_STORE = ("apply", "crds", "delete", "explain", "export", "get", "release")
NAMES_AN_EXAMPLE = re.compile("not found in|is in no pool's subnet|no claim has the MAC")


def pages_with(things):
    return pytest.mark.parametrize("page", [p for p in PAGES if any(things(p))], ids=str)


def own_objects(page):
    """After each block, all that the page has defined so far."""
    defined = {}
    for objects in page.objects():
        own = [each for each in objects if each.get("apiVersion") == API_VERSION]
        defined |= {(each["kind"], each["metadata"]["name"]): each for each in own}
        if own:
            yield json.dumps(list(defined.values()))


@pages_with(own_objects)
def test_podnic_applies_the_objects(page, podnic, tmp_path):
    for number, manifest in enumerate(own_objects(page)):
        printed = podnic.ok(f"apply -f - --store sqlite:{tmp_path}/{number}.db", manifest)
        assert printed.count(" created") == len(json.loads(manifest))


@pages_with(lambda page: page.objects())
def test_the_api_server_accepts_the_objects(page, crds, kube_store):
    """All but those of a group that this server lacks, such as Multus's."""
    for each in (each for objects in page.objects() for each in objects):
        root = f"/{'apis' if '/' in each['apiVersion'] else 'api'}/{each['apiVersion']}"
        if not (served := crds.api.http.get(root)).is_success:
            assert not each["apiVersion"].startswith("podnic.io")
            continue
        resource = next(r for r in served.json()["resources"] if r["kind"] == each["kind"])
        scope = "/namespaces/default" if resource["namespaced"] else ""
        each["metadata"].pop("namespace", None)
        reply = crds.api.http.post(
            f"{root}{scope}/{resource['name']}",
            params={"dryRun": "All", "fieldValidation": "Strict"},
            json=each,
        )
        assert reply.is_success, reply.text


def own_configs(page):
    names = ("podnic", "nv-ipam")
    configs = page.cni_configs()
    return [c for c in configs if c["type"] in names or c.get("ipam", {}).get("type") in names]


@pages_with(own_configs)
def test_shim_and_daemon_accept_the_cni_configs(page):
    for stdin in (json.dumps(each).encode() for each in own_configs(page)):
        assert shim.socket_path(shim.parse(stdin)).startswith("/")
        assert shim.timeout_seconds(shim.parse(stdin)) > 0
        call = Call("ADD", "container", "/run/netns/pod", "eth0", "", decode_stdin(stdin))
        call.check_verb()
        settings_of_config(call)


def misuse(arguments):
    """What is wrong with the command line, other than that its files are not on this machine."""
    command, rest = main.build(), list(arguments)
    try:
        while hasattr(command, "commands") and rest and rest[0] in command.commands:
            command = command.commands[rest.pop(0)]
        command.make_context("podnic", rest)
    except typer.Exit:
        return ""
    except typer.TyperException as error:
        return "" if "does not exist" in error.format_message() else error.format_message()
    return "no such command" if hasattr(command, "commands") else ""


@pages_with(lambda page: page.podnic_commands())
def test_command_lines_parse(page):
    found = {" ".join(each): misuse(each) for each in page.podnic_commands()}
    assert {line: fault for line, fault in found.items() if fault} == {}


def runnable(page):
    for arguments in page.podnic_commands():
        line = re.sub(r" --store[ =]\S+| --watch| -w\b", "", " ".join(arguments))
        if line.startswith(NEED_ONLY_A_STORE):
            yield re.sub(r"(-f|--filename) \S+", "-f -", line)


@pages_with(runnable)
def test_commands_that_need_only_a_store_run(page, podnic):
    manifest = [podnic.ok("export"), *own_objects(page)][-1]
    podnic.ok("apply -f -", manifest)
    for line in runnable(page):
        status, _, complaint = podnic(line, manifest)
        assert status == 0 or NAMES_AN_EXAMPLE.search(complaint), f"{line}: {complaint}"


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("sudo .venv/bin/podnic gett pools", "no such command"),
        ("podnic export | ssh b -- podnic apply -f - --pause # b", "--pause"),
        ("A=1 kubectl podnic get pools -o xml 2>&1", "xml"),
        ("hack/lab on n1 podnic migrate nv-ipam > log", "--vxnet"),
    ],
)
def test_a_wrong_command_line_is_found(line, fault):
    assert fault in "".join(map(misuse, podnic_commands_in(line)))
