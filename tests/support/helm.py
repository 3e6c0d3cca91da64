"""The chart, and running helm."""

import subprocess

import yaml

from tests.support.tools import REPOSITORY, tool

CHART = REPOSITORY / "packaging" / "helm" / "podnic"


def helm(*arguments, check=True):
    done = subprocess.run(
        [tool("helm"), *arguments],
        env={"KUBECONFIG": "/dev/null"},  # only a cluster that the caller names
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
