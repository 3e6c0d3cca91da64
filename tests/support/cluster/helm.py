"""The chart, and running helm."""

import subprocess
import tempfile

import yaml

from tests.support.tools import REPOSITORY, tool

CHART = REPOSITORY / "packaging" / "helm" / "podnic"


def helm(*arguments, check=True):
    # Its caches go in a home of its own, and it knows only a cluster that the caller names.
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [tool("helm"), *arguments],
            env={"HOME": home, "KUBECONFIG": "/dev/null"},
            capture_output=True,
            text=True,
            timeout=200,
        )
    assert not (check and done.returncode), done.stderr + done.stdout
    return done


def render(*flags):
    """The chart's objects, by kind and name."""
    text = helm("template", "podnic", CHART, *flags).stdout
    objects = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}
