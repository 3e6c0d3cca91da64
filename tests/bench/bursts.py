"""Many ADDs at once, then as many DELs, beside the reference plugins with host-local."""

from tests.bench.calls import add_and_delete

SIZES = (40, 100)
TARGETS = {"macvlan": (1.0, 0.9), "device": (1.1, 1.1)}
"""For ADD and for DEL."""
ROUNDS = {"macvlan": 21, "device": 9}
"""A short burst is more at the mercy of the machine's drift."""


def run(progress):
    figures = []
    for provider, targets in TARGETS.items():
        for size in SIZES:
            progress(f"{size} at once, {provider}")
            rounds = ROUNDS[provider]
            figures += add_and_delete(provider, *targets, at_once=size, rounds=rounds)
    return figures
