"""From the shim's bytes to a verb, and from its outcome back to stdout and an exit code."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from podnic.model.errors import PodnicError, Undecodable
from podnic.model.hints import DEFAULT_STORE, pasteable
from podnic.node import metrics
from podnic.node.attach.verbs import Verbs
from podnic.node.cni.call import Call, decode_stdin
from podnic.node.cni.results import Result
from podnic.runtime import logs
from podnic.runtime.deadline import Deadline

log = logging.getLogger(__name__)

_QUIET_VERBS = ("STATUS", "CHECK", "GC")


class Dispatcher:
    def __init__(self, verbs: Verbs, store: str = DEFAULT_STORE) -> None:
        self._store = store
        self._handlers: dict[str, Callable[[Call, Deadline], Result | None]] = {
            "ADD": verbs.add,
            "DEL": verbs.delete,
            "CHECK": verbs.check,
            "GC": verbs.collect,
            "STATUS": verbs.status,
        }

    def run(self, call: Call, stdin: bytes, deadline: Deadline) -> tuple[bytes, int]:
        """`call` has the environment only. Never raises."""
        began = time.monotonic()
        verb = call.verb if call.verb in self._handlers else "unknown"
        with logs.context(
            verb=verb, container_id=call.container_id[:255], interface=call.interface[:255]
        ):
            try:
                # DEL needs nothing from the config, so nothing in it may keep a pod Terminating.
                with suppress(Undecodable) if verb == "DEL" else nullcontext():
                    call = replace(call, document=decode_stdin(stdin))
                call.check_verb()
                result, exit_code = self._handlers[verb](call, deadline), 0
            except Exception as error:
                result, exit_code = _failure(call, verb, error, self._store), 1
            seconds = time.monotonic() - began
            metrics.CALL_SECONDS.labels(verb).observe(seconds)
            if exit_code == 0:
                logs.note(seconds=round(seconds, 4))
                log.log(logging.DEBUG if verb in _QUIET_VERBS else logging.INFO, "%s done", verb)
        return b"" if result is None else f"{json.dumps(result)}\n".encode(), exit_code


def _failure(call: Call, verb: str, error: Exception, store: str) -> Result:
    if isinstance(error, PodnicError):
        code, message = error.cni_code, pasteable(str(error), store)
        log.warning("%s failed: %s", verb, message)
    else:
        code, message = PodnicError.cni_code, f"internal error: {error!r}; see the daemon's log"
        log.exception("%s failed", verb)
    metrics.ERRORS.labels(verb, code).inc()
    return {"cniVersion": call.version, "code": code, "msg": message}
