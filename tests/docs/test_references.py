"""Whatever a page points to exists: pages, headings, files, tests, commands, flags and columns."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from podnic.cli import main
from podnic.model.crds.definitions import definitions
from tests.support.pages import PAGES, Page
from tests.support.tools import REPOSITORY

every_page = pytest.mark.parametrize("page", PAGES, ids=str)
REPOSITORY_PATH = re.compile(r"(cni|daemon|docs|hack|packaging|proto|tests)/[\w./*-]*")


def is_alive(page, link):
    parts = urlsplit(link)
    if parts.scheme:
        return True
    target = page.path.parent / unquote(parts.path) if parts.path else page.path
    if parts.fragment and target.suffix == ".md" and target.exists():
        return unquote(parts.fragment) in Page(target).anchors()
    return target.exists()


@every_page
def test_links_and_anchors_resolve(page):
    assert [link for link in page.links() if not is_alive(page, link)] == []


def test_every_page_is_linked_from_another():
    targets = {
        (page.path.parent / urlsplit(link).path).resolve()
        for page in PAGES
        for link in page.links()
    }
    orphans = [page for page in PAGES if not targets & {page.path, page.path.parent}]
    assert [str(page) for page in orphans if page.path.name != "README.md"] == []


@cache
def known_tests():
    """Bare, and as FILE::TEST for every tail of the file's path."""
    names = set()
    for path in REPOSITORY.glob("tests/**/test_*.py"):
        parts = path.relative_to(REPOSITORY).parts
        files = ["/".join(parts[start:]) for start in range(len(parts))]
        tests = re.findall(r"^def (test_\w+)", path.read_text(), re.M)
        names |= {*files, *tests, *(f"{file}::{test}" for file in files for test in tests)}
    return names


@every_page
def test_named_files_and_tests_exist(page):
    words = [word for span in page.code_spans() for word in span.split()[:1]]
    paths = [word for word in words if REPOSITORY_PATH.fullmatch(word)]
    tests = [word.partition("[")[0] for word in words if re.search(r"\btest_\w", word)]
    assert [path for path in paths if not any(REPOSITORY.glob(path.rstrip("/")))] == []
    assert [test for test in tests if test not in known_tests() and "*" not in test] == []


@cache
def command_tree():
    return main.build()


def unknown_words(span):
    """In running text a command may lack its arguments, but what it has must exist."""
    command, words = command_tree(), span.split()[1:]
    while words and hasattr(command, "commands") and re.fullmatch("[a-z][a-z-]*", words[0]):
        if words[0] not in command.commands:
            return words[:1]
        command = command.commands[words.pop(0)]
    known = {"--help", *(flag for each in command.params for flag in each.opts)}
    own = re.split(r"(?:^| )[|>&]", " ".join(words))[0]
    return [flag for flag in re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", own) if flag not in known]


@every_page
def test_commands_in_running_text_exist(page):
    spans = (span.removeprefix("sudo ").removeprefix("kubectl ") for span in page.code_spans())
    assert [each for each in spans if each.startswith("podnic ") and unknown_words(each)] == []


def test_kubectl_s_output_is_shown_with_today_s_columns():
    columns = {
        each["spec"]["names"]["plural"]: [
            column["name"].upper()
            for column in each["spec"]["versions"][0]["additionalPrinterColumns"]
            if "priority" not in column
        ]
        for each in definitions()
    }
    text = "\n".join(block.text for page in PAGES for block in page.blocks)
    shown = re.findall(rf"^\$ kubectl get ({'|'.join(columns)})\nNAME (.*)", text, re.M)

    assert shown
    assert [(kind, header) for kind, header in shown if header.split() != columns[kind]] == []


def test_these_checks_can_fail():
    assert unknown_words("podnic migrate calico") == ["calico"]
    assert unknown_words("podnic get claims -A --wach | grep -v x") == ["--wach"]
    assert not is_alive(PAGES[0], "docs/lab.md#no-such-heading")
    assert is_alive(PAGES[0], "docs/lab.md#the-cluster-lab")
