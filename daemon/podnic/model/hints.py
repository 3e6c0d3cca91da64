"""Commands in messages, completed so that they work when they are pasted."""

import re
import shlex

DEFAULT_STORE = "sqlite:/var/lib/podnic/store.db"

_COMMAND = re.compile(r"`(podnic (?:apply|delete|explain|get|history|move|release|transfer)[^`]*)`")


def pasteable(message: str, store: str) -> str:
    """Without --store, a command would look for the default one.

    A message that was written in the cluster cannot know how its reader gets there.
    """

    def completed(found: re.Match[str]) -> str:
        command = found[1]
        if store.startswith("kubernetes"):
            command = command.removesuffix(" --store kubernetes")
        is_whole = " --store " in command or command.endswith(("apply", " -f", "move"))
        return found[0] if is_whole else f"`{command} --store {shlex.quote(store)}`"

    return message if store == DEFAULT_STORE else _COMMAND.sub(completed, message)
