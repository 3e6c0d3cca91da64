"""Loads every module of tests/fixtures, seeds hypothesis, and defines --full."""

import signal
from pathlib import Path

import hypothesis
import pytest

pytest_plugins = [
    f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/*.py"))
]

_WHOLE_MATRIX_SECONDS = 3600

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


# A shell's background job ignores Ctrl-C, and so would every program that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the crash and cluster matrices whole")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        for item in (each for each in items if "full" in each.fixturenames):
            item.add_marker(pytest.mark.timeout(_WHOLE_MATRIX_SECONDS), append=False)
    else:
        left_out = [item for item in items if item.get_closest_marker("full")]
        items[:] = [item for item in items if not item.get_closest_marker("full")]
        config.hook.pytest_deselected(items=left_out)


@pytest.fixture(scope="session")
def full(request):
    """Whether to run a sampled matrix whole."""
    return request.config.getoption("--full")
