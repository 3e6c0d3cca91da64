"""The lab's machines, on which the observers of every cluster test rely."""

from podnic.lab.cluster.machines import Machine


def test_a_halted_machine_does_not_show_the_next_owner_of_its_process_id(tmp_path):
    machine = Machine("m", tmp_path / "logs", {})
    machine.boot()
    former = f"/proc/{machine.pid}"
    assert machine.path("/run").is_relative_to(former)

    machine.halt()

    for path in (machine.path("/run"), machine.netns):
        assert (path.is_relative_to(former), path.exists()) == (False, False)
    assert machine.run("true", check=False).returncode != 0
