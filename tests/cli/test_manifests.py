"""Files as people save them read the same, and bad ones get file, line, field and fix."""

import json

import pytest
import yaml

from podnic.cli.manifests import documents, objects, sources
from podnic.model.errors import InvalidRequest
from tests.support.objects import claim, pool, vxnet

CLEAN = """\
apiVersion: podnic.io/v1alpha1
kind: VxNet
metadata: {name: lan}
spec:
  macvlan: {parent: eth0}
  mtu: 1500
---
apiVersion: podnic.io/v1alpha1
kind: IPPool
metadata:
  name: blue
spec:
  vxnet: lan
  subnet: 2001:db8::/64
  gateway: 2001:db8::1
  ranges:
    - {startIP: 2001:db8::a, endIP: 2001:db8::ff}
  default: true
---
apiVersion: podnic.io/v1alpha1
kind: NICClaim
metadata: {name: db}
spec:
  mac: 02:00:00:ab:34:56
"""
RANGE = {"startIP": "2001:db8::a", "endIP": "2001:db8::ff"}
MEANT = [
    vxnet(mtu=1500),
    pool(subnet="2001:db8::/64", gateway="2001:db8::1", ranges=[RANGE], default=True),
    claim(mac="02:00:00:ab:34:56"),
]
WIRE = [item.to_wire() for item in MEANT]
SERVED = [
    {**each, "status": {"x": 1}, "metadata": {**each["metadata"], "uid": "u", "managedFields": [1]}}
    for each in WIRE
]

SAME = {
    "clean": CLEAN,
    "mark": "\ufeff" + CLEAN,
    "mark in each part": CLEAN.replace("---\n", "---\n\ufeff"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "empty documents": "---\n# nothing\n---\n" + CLEAN.replace("---", "---\n---") + "...\n---\n",
    "upper case": CLEAN.replace("db8::a", "DB8:0::A").replace("02:00:00:ab:34:", "02-00-00-AB-34-"),
    "yes": CLEAN.replace("true", "yes"),
    "quoted number": CLEAN.replace("1500", '"1500"'),
    "null": CLEAN.replace("  default:", "  routes:\n  retain: ~\n  default:"),
    "merge": CLEAN.replace("  mtu: 1500", "  <<: [&m {mtu: 1500, macvlan: {parent: x}}, *m]"),
    "twice": f"{CLEAN}---\n{CLEAN}",
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": WIRE}),
    "json with tabs": json.dumps({"items": WIRE}, indent="\t"),
    "json array": json.dumps(WIRE),
    "as served": yaml.safe_dump_all(SERVED),
}

# What to replace in CLEAN, with what, and how the complaint goes on after the file's name.
FAULTS = [
    ("db8::1\n", "db9::1\n", "15: IPPool blue: spec.gateway: 2001:db9::1 is outside 2001:db8::/64"),
    ("db8::ff", "db8::2", "17: IPPool blue: spec.ranges[0]: startIP 2001:db8::a is after endIP"),
    ("gateway", "gatway", "15: IPPool blue: spec.gatway: unknown key; did you mean gateway?"),
    ("subnet", "cidr", "14: IPPool blue: spec.cidr: unknown key; did you mean subnet?"),
    ("startIP", "start_ip", "17: IPPool blue: spec.ranges[0].start_ip: unknown key; did you mean"),
    ("  mtu", "mtu", "6: VxNet lan: mtu: unknown key; indent it under spec"),
    ("parent: ", "parent:", "5: VxNet lan: spec.macvlan.parent:eth0: unknown key; put a space"),
    ("name: db", "name: db, labels: {a:b}", "22: NICClaim db: metadata.labels.a:b: is empty"),
    ("  vxnet: lan\n", "", "12: IPPool blue: spec.vxnet: is missing"),
    ("    - {", "    {", "16: IPPool blue: spec.ranges: must be a list"),
    ("{parent: eth0}", "eth0", "5: VxNet lan: spec.macvlan: must have keys; write it like {parent"),
    ("vxnet: lan", "vxnet: [lan]", "13: IPPool blue: spec.vxnet: must be one value"),
    ("1500", "1.5k", "6: VxNet lan: spec.mtu: '1.5k' is not a whole number"),
    ("1500", "15", "6: VxNet lan: spec.mtu: '15' is too small; use at least 68"),
    ("true", "maybe", "18: IPPool blue: spec.default: 'maybe' is not a boolean"),
    ("mac: 02", "mac: 01", "24: NICClaim db: spec.mac: '01:00:00:ab:34:56' is not a unicast"),
    ("name: blue", "name: Blue", "11: IPPool Blue: metadata.name: 'Blue' is not a valid name"),
    ("name: db", "name: db, labels: {a: b c}", "22: NICClaim db: metadata.labels.a: 'b c' is not"),
    ("kind: IPPool", "kind: IpPool", "9: IpPool blue: kind: 'IpPool' is not one of podnic's"),
    ("kind: VxNet", "Kind: VxNet", "2: lan: Kind: unknown key; did you mean kind?"),
    ("v1alpha1", "v1", "1: VxNet lan: apiVersion: 'podnic.io/v1' is not supported; write"),
    ("  mtu: 1500", "  mtu: 1500\n  mtu: 9000", "7: the key 'mtu' is already on line 6"),
    ("---\n", "", "7: the key 'apiVersion' is already on line 1; remove one, or put ---"),
    ("eth0", "!!python/name:os.system ''", "5: the tag 'tag:yaml.org,2002:python/name:os.system'"),
    ("eth0", "*v0", "5: the alias *v0 has no finished anchor"),
    ("{parent: eth0}", "&a {parent: *a}", "5: the alias *a has no finished anchor"),
    ("eth0", "{{ .Values.parent }}", "5: a key must be text; quote it, or render the template"),
    ("eth0", "\x07", " has control characters"),
    (CLEAN, "just words", " 'just words' is not an object"),
    (CLEAN, "# nothing\n", " there is no object"),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        (tmp_path / "f.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return [manifest.item for manifest in objects.load(["f.yaml"], "default")]

    return load


def complaint(load, content):
    with pytest.raises(InvalidRequest) as caught:
        load(content)
    return str(caught.value)


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_the_same(load, form):
    assert load(SAME[form]) == MEANT


def test_look_alikes_of_other_types_stay_text(load):
    words = ["no", "on", "y", "1e3", "010", "1.10", "2024-01-02"]
    _, read_pool, read_claim = load(
        CLEAN.replace("ab:34", "12:34")
        .replace("mac: 02", "ips: [2001:0:0:0:0:0:0:1]\n  mac: 12")
        .replace("default: true", f"namespaces: [{', '.join(words)}]")
        .replace("name: db", "name: 007, labels: {true: false}")
    )
    assert read_pool.spec.namespaces == tuple(words)
    assert (read_claim.spec.mac, read_claim.spec.ips) == ("12:00:00:12:34:56", ("2001::1",))
    assert (read_claim.name, read_claim.metadata.labels) == ("007", {"true": "false"})


@pytest.mark.parametrize(("old", "new", "expected"), FAULTS, ids=[each[2][:50] for each in FAULTS])
def test_a_fault_is_named_with_its_place(load, old, new, expected):
    assert complaint(load, CLEAN.replace(old, new)).startswith(f"f.yaml:{expected}")


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ("  mtu", "\tmtu", "indent with spaces"),
        ("gateway: 2001:db8::1", "gateway: 2001:db8::", "put quotes around an address"),
        (CLEAN, f"```yaml\n{CLEAN}```\n", "remove the Markdown fence"),
        ("apiVersion: ", "apiVersion:\xa0", "replace the no-break spaces"),
        (CLEAN, f"// ours\n{json.dumps(WIRE[0], indent=2)}", "start a comment with #"),
        ("kind: VxNet", "kind: \uff36\uff58\uff2e\uff45\uff54", "did you mean VxNet?"),
        (CLEAN, json.dumps({"apiVersion": "v1", "kind": "LIST", "items": []}), "you mean List?"),
        ("default: true", "routes: [{dst: ::/0}]", "put quotes around an address"),
    ],
)
def test_broken_yaml_gets_the_likely_fix(load, old, new, fix):
    assert fix in complaint(load, CLEAN.replace(old, new))


@pytest.mark.parametrize("note", ["caf\xe9 \U0001f680", "\\ud83d\\ude80", "\\\U0001f680", "a/b\n"])
def test_json_escapes_mean_what_they_do_in_json(load, note):
    noted = vxnet().with_metadata(annotations={"note": note})
    assert load(json.dumps(noted.to_wire()).replace("/", "\\/")) == [noted]


def test_an_owners_booleans_read_like_any_other(load):
    def owned(word):
        owner = f"{{apiVersion: v1, kind: Pod, name: a, uid: u, blockOwnerDeletion: {word}}}"
        return CLEAN.replace("name: db", f"name: db, ownerReferences: [{owner}]")

    for word, meant in {"true": True, "yes": True, "false": False}.items():
        [owner] = load(owned(word))[-1].metadata.owner_references
        assert owner.to_wire()["blockOwnerDeletion"] is meant
    assert "[0].blockOwnerDeletion: 'maybe' is not a boolean" in complaint(load, owned("maybe"))


def test_two_different_objects_of_one_name_are_refused(load):
    twice = f"{CLEAN}---\n{CLEAN.replace('1500', '9000')}"
    assert "VxNet lan: metadata.name: is also at f.yaml:1;" in complaint(load, twice)


def test_another_encoding_is_not_guessed(load):
    latin = CLEAN.replace("name: db", "name: db, annotations: {a: é}").encode("latin-1")
    assert complaint(load, latin) == "f.yaml:22: this is not UTF-8 text; save the file as UTF-8"


def test_limits(load, monkeypatch):
    bomb = "a0: &a0 [x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(25)
    )
    chain = "- &a0 x\n" + "".join(f"- &a{n + 1} [[[[*a{n}]]]]\n" for n in range(300))
    routes = CLEAN.replace("default: true", f"routes: [{'{dst: 2001:db9::/64},' * 257}]")
    assert "aliases expand to more than 1 MiB" in complaint(load, bomb)
    assert "aliases nest deeper than 32" in complaint(load, chain)
    assert "nested deeper than 32" in complaint(load, "[" * 33 + "]" * 33)
    assert "nest" in complaint(load, "[" * 100_000)
    assert "larger than 16 MiB" in complaint(load, "#" * (sources.MAX_BYTES + 1))
    assert "spec.routes: has 257 entries; list at most 256" in complaint(load, routes)
    monkeypatch.setattr(documents, "MAX_VALUES", 10)
    assert "more than 10 values" in complaint(load, CLEAN)
