"""Many ADDs at once, then as many DELs, beside the reference plugins with host-local."""

from tests.bench.calls import ADD_TARGETS, add_and_delete

SIZES, ROUNDS = (40, 100), 5


def run(progress):
    figures = []
    for provider, target in ADD_TARGETS.items():
        for size in SIZES:
            progress(f"{size} at once, {provider}")
            figures += add_and_delete(provider, target, target, at_once=size, rounds=ROUNDS)
    return figures
