"""What is written on a preemptor, so that every replica and the next leader know of its round."""

from datetime import datetime
from functools import lru_cache
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from podnic.model import annotations
from podnic.model.base import Partial
from podnic.model.kube.pod import Pod


class Round(Partial):
    version: Literal[1] = 1
    preemptor: str
    """The pod's UID, lest a copy of the pod inherit the round."""
    node: str
    victims: tuple[str, ...]
    """Their UIDs."""
    first_at: AwareDatetime
    """When the pod's first round began. No younger pod is ever its victim."""
    until: AwareDatetime
    """How long the room that was made is kept from less important pods."""

    def keeps_room(self, at: datetime) -> bool:
        return at < self.until


def round_of(pod: Pod) -> Round | None:
    found = _parse(pod.metadata.annotations.get(annotations.PREEMPTION, ""))
    return found if found and found.preemptor == pod.uid else None


@lru_cache(maxsize=256)
def _parse(text: str) -> Round | None:
    try:
        return Round.model_validate_json(text)
    except ValidationError:
        return None
