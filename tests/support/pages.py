"""The manual, taken apart into what a reader would copy, type or click."""

import json
import re
import shlex
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import yaml
from markdown_it import MarkdownIt

from tests.support.tools import REPOSITORY

_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n(.*?)^\s*\1$", re.S | re.M)
_FILE_NAME = re.compile(r"[\w./-]+\.(yaml|json|conf|conflist)")
_BEFORE_PODNIC = re.compile(r"((sudo|do|then|kubectl|-E|\w+=\S*|hack/lab on \S+|.* --) )*")
_PROGRAM = re.compile(r"podnic|(?!.*/cni/).*/bin/podnic")


class Block(NamedTuple):
    language: str
    text: str
    heading: str
    file_name: str
    """The last one that the paragraph above it names."""


class Page:
    def __init__(self, path):
        self.path = path
        self._tokens = MarkdownIt().enable("table").parse(path.read_text())

    def __str__(self):
        return str(self.path.relative_to(REPOSITORY))

    @cached_property
    def blocks(self):
        found, names, heading = [], [], ""
        for previous, token in pairwise(self._tokens):
            if previous.type == "heading_open":
                heading = token.content
            if token.type == "inline":
                names = [each.content for each in token.children if each.type == "code_inline"]
            elif token.type == "fence":
                name = next(filter(_FILE_NAME.fullmatch, reversed(names)), "")
                found.append(Block(token.info.strip(), token.content, heading, name))
        return found

    def _inline(self, kind):
        return [c for token in self._tokens for c in token.children or () if c.type == kind]

    def code_spans(self):
        return [each.content for each in self._inline("code_inline")]

    def links(self):
        found = [each.attrs["href"] for each in self._inline("link_open")]
        return found + [each.attrs["src"] for each in self._inline("image")]

    def anchors(self):
        """As GitHub makes them."""
        pairs = pairwise(self._tokens)
        titles = (text.content for opening, text in pairs if opening.type == "heading_open")
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    def scripts(self, heading=None):
        """What is typed into a shell, one text for each block."""
        for block in (each for each in self.blocks if heading in (None, each.heading)):
            if block.language in ("sh", "bash", "shell"):
                yield block.text
            elif block.language == "console":
                yield "\n".join(re.findall(r"^\$ ((?:.*\\\n)*.*)", block.text, re.M))

    def data(self):
        """The documents of each YAML or JSON block, and of each here-document with objects."""
        for block in self.blocks:
            if block.language == "json":
                yield [json.loads(block.text)]
            elif block.language == "yaml":
                yield list(yaml.safe_load_all(block.text))
            for _, _, text in _HERE_DOCUMENT.findall(block.text):
                if re.search("apiVersion|cniVersion", text):
                    yield list(yaml.safe_load_all(text))

    def objects(self):
        """Kubernetes objects, in a list for each block."""
        for documents in self.data():
            yield [each for each in documents if isinstance(each, dict) and "metadata" in each]

    def cni_configs(self):
        """One for each plugin, as the runtime would pass it."""
        for document in (each for documents in self.data() for each in documents):
            if "NetworkAttachmentDefinition" in str(document) and "spec" in document:
                name = document["metadata"]["name"]
                document = {"name": name, **json.loads(document["spec"]["config"])}
            if "cniVersion" in document and "name" in document:
                shared = {key: document[key] for key in ("cniVersion", "name")}
                yield from ({**shared, **each} for each in document.get("plugins", [document]))

    def podnic_commands(self):
        """The arguments of each."""
        for script in self.scripts():
            lines = _HERE_DOCUMENT.sub(r"\2", script).replace("\\\n", " ").splitlines()
            for line in (each for each in lines if "podnic" in each):
                yield from podnic_commands_in(line)


def podnic_commands_in(line):
    lexer = shlex.shlex(re.sub(r"\d>", ">", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if set(word) <= set("|&;()<>"):
            commands.append([word] if set(word) & set("<>") else [])
        else:
            commands[-1].append(word)
    for words in commands:
        for at, word in enumerate(words):
            before = "".join(f"{each} " for each in words[:at])
            if _PROGRAM.fullmatch(word) and _BEFORE_PODNIC.fullmatch(before):
                yield words[at + 1 :]
                break


PAGES = [
    Page(path) for path in (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md")))
]


def page(name):
    return Page(REPOSITORY / "docs" / name)
