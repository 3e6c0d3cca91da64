"""Where released names went. Each module of this package may add to four tables.

MODULES   released module -> today's module, or several, which are searched in order
NAMES     released "module:name" -> today's "module:name", or an adapter's
MEMBERS   today's "module:Class" -> {released member: today's member, or an adapter's "module:name"}
KEYWORDS  today's "module:function", "module:Class" or "module:Class.method"
          -> {released parameter: today's parameter}

They hold only strings, so that reading them imports nothing.
"""

import os
from importlib import import_module

MODULES: dict[str, str | tuple[str, ...]] = {}
NAMES: dict[str, str] = {}
MEMBERS: dict[str, dict[str, str]] = {}
KEYWORDS: dict[str, dict[str, str]] = {}

for _file in sorted(os.listdir(__path__[0])):
    if _file.endswith(".py") and not _file.startswith("_"):
        _table = vars(import_module(f"{__name__}.{_file.removesuffix('.py')}"))
        MODULES |= _table.get("MODULES", {})
        NAMES |= _table.get("NAMES", {})
        for _merged, _title in ((MEMBERS, "MEMBERS"), (KEYWORDS, "KEYWORDS")):
            for _owner, _renames in _table.get(_title, {}).items():
                _merged.setdefault(_owner, {}).update(_renames)
