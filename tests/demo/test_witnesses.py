"""The demo and many tests trust a sampler that saw no duplicate, so a dead one must say so."""

import threading

import pytest

from podnic.lab.sampler import Sampler


def test_a_sampler_that_could_not_look_fails_its_block_once():
    asked = threading.Event()

    def sandboxes():
        asked.set()
        raise OSError("too many open files")

    with pytest.raises(OSError, match="too many open files"), Sampler(sandboxes) as sampler:
        assert asked.wait(30)
    sampler.close()
