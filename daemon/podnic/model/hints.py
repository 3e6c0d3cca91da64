"""Commands in messages, completed so that they work when they are pasted."""

import re
import shlex

DEFAULT_STORE = "sqlite:/var/lib/podnic/store.db"

_COMMAND = re.compile(r"`(podnic (?:apply|delete|explain|get|history|move|release|transfer)[^`]*)`")


def pasteable(message: str, store: str) -> str:
    """Without --store, a command would look for the default one."""

    def completed(found: re.Match[str]) -> str:
        is_whole = " --store " in found[1] or found[1].endswith(("apply", " -f", "move"))
        return found[0] if is_whole else f"`{found[1]} --store {shlex.quote(store)}`"

    return message if store == DEFAULT_STORE else _COMMAND.sub(completed, message)
