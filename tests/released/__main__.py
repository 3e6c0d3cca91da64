"""`python -m tests.released DIRECTORY` records what this checkout publishes."""

import sys
from pathlib import Path

from tests.released import interface, python_names

for name, source in (("python.txt", python_names), ("interface.txt", interface)):
    (Path(sys.argv[1]) / name).write_text("".join(f"{line}\n" for line in source.record()))
