"""A pass over many objects, in which one bad object delays no other."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from podnic.model.errors import PodnicError
from podnic.store.protocol import Conflict

_T = TypeVar("_T")


def for_each(items: Iterable[_T], work: Callable[[_T], None]) -> None:
    """Raises the first failure once all have had their turn, for the loop to log and try again.

    A quota or an admission webhook can fail one namespace's writes for good.
    """
    failure: PodnicError | None = None
    for item in items:
        try:
            work(item)
        except Conflict:
            continue  # A later pass sees the newer version.
        except PodnicError as error:
            failure = failure or error
    if failure:
        raise failure
