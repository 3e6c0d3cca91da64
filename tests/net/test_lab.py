import os
import select
import subprocess
import sys
from subprocess import PIPE

from podnic.lab.sampler import Duplicate, Sampler
from podnic.lab.traffic import Stream
from tests.support.node.wiring import Wiring
from tests.support.waiting import eventually


def test_the_sampler_tells_a_duplicate_from_a_hand_over(fabric):
    first, second = fabric.add_sandbox("first"), fabric.add_sandbox("second")
    with Sampler(fabric.sandboxes) as sampler:
        first.ip("address add 192.0.2.50/32 dev lo")
        eventually(lambda: sampler.holders == {"192.0.2.50": ["first"]})
        first.close()
        second.ip("address add 192.0.2.50/32 dev lo")
        eventually(lambda: sampler.holders == {"192.0.2.50": ["first", "second"]})
        assert not sampler.duplicates

        fabric.add_sandbox("third").ip("address add 192.0.2.50/32 dev lo")

        eventually(lambda: sampler.duplicates == {Duplicate("192.0.2.50", "second", "third")})


def test_a_stream_shows_who_answered_and_the_gap_between_them(fabric):
    wiring = Wiring(fabric)
    old = wiring.start("old")
    with Stream(fabric.client, "192.0.2.50") as stream:
        eventually(stream.speakers)
        assert stream.gap() is None
        wiring.stop(old)
        wiring.start("new")

        eventually(lambda: stream.speakers() == ["old", "new"])

    assert stream.gap() > 0


def test_a_fabric_works_in_a_user_namespace_and_ends_with_its_owner(tmp_path, pytestconfig):
    script = """
from podnic.lab.fabric import Fabric
from tests.support.node.wiring import Wiring, addresses, who
fabric = Fabric()
pod = Wiring(fabric, provider="device").start()
child = pod.lab.spawn("sh", "-c", "echo; exec sleep 300", stdout=-1)
child.stdout.readline()
print(child.pid, *(who(fabric.client, ip) for ip in addresses()), flush=True)
input()
"""
    argv = ["unshare", "--map-root-user", "--net", sys.executable, "-c", script]
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, text=True, **options) as owner:
        child, *answers = owner.stdout.readline().split()
        with open(os.pidfd_open(int(child))) as exit_of_child:
            owner.kill()

            assert answers == ["pod", "pod"]
            assert select.select([exit_of_child], [], [], 30)[0]
