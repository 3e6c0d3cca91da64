"""The leader's work for network policy. It needs no flag: the nodes say whether they use it."""

from podnic.controller.context import Context, Runnable
from podnic.controller.policy.peer_lists import PeerLists
from podnic.controller.policy.sources import Sources
from podnic.controller.policy.warnings import Warnings


def policy_runnables(context: Context) -> list[Runnable]:
    sources = Sources(context)
    return [sources, PeerLists(context, sources), Warnings(context, sources)]
