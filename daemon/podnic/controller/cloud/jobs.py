"""When to ask about a job. Asking early costs quota and asking late costs the pod time."""

from dataclasses import dataclass

from podnic.controller.cloud import timing
from podnic.model.objects.cloud_nic import Phase

_FIRST_GUESS = 1.0
_SHORTEST, _LONGEST = 0.05, 15.0
_FIRST_GAP, _GAP_GROWTH = 0.3, 2.5
_MARGIN = 1.05
_PATIENCE = 2.5
"""How many times the usual length a job is left alone, if a daemon will see its link arrive."""


@dataclass
class OpenJob:
    phase: Phase
    instance: str
    began: float
    due: float
    gap: float
    ours: bool
    """Begun by this leader, so that its age is known."""
    awaits_hint: bool = False
    missed: bool = False
    hinted: bool = False
    """A daemon has seen the link, and that has been acted on."""
    alone: bool = False
    """Asked about by itself, since one unknown id spoils a whole request."""


class Jobs:
    """Learns how long jobs take, so that the first question is usually the only one."""

    def __init__(self) -> None:
        self.open: dict[str, OpenJob] = {}
        self._seconds: dict[Phase, float] = {}
        self._hits: dict[Phase, int] = {}

    def begin(
        self, id: str, phase: Phase, instance: str, now: float, *, ours: bool, watched: bool = False
    ) -> None:
        """`watched` says that an ADD will be waiting for the link."""
        usual = self._seconds.get(phase) or max(self._seconds.values(), default=_FIRST_GUESS)
        due = now + usual * (_PATIENCE if watched else 1) if ours else now
        self.open[id] = OpenJob(phase, instance, now, due, usual * _FIRST_GAP, ours, watched)

    def hint(self, id: str, now: float) -> None:
        job = self.open[id]
        job.hinted, job.missed, job.due = True, True, now
        job.gap = max(now - job.began, _SHORTEST) * _FIRST_GAP

    def holds(self, instance: str, now: float) -> bool:
        jobs = (job for job in self.open.values() if job.instance == instance)
        return any(now < job.began + timing.JOB_HOLDS_VM for job in jobs)

    def still_running(self, id: str, now: float) -> None:
        job = self.open[id]
        if now >= job.due:
            job.due, job.gap, job.missed = now + job.gap, min(job.gap * _GAP_GROWTH, _LONGEST), True

    def succeeded(self, id: str, now: float) -> None:
        job = self.open[id]
        if not job.ours or (job.awaits_hint and not job.missed):
            return
        age, usual = now - job.began, self._seconds.get(job.phase)
        if now >= job.due and not job.missed:
            # It may have ended long ago. Try sooner, and more boldly each time that this works.
            self._hits[job.phase] = hits = min(self._hits.get(job.phase, 0) + 1, 8)
            guess = (job.due - job.began) * (1 - 0.05 * hits)
        else:
            self._hits[job.phase] = 0
            guess = min(age * _MARGIN, usual * 2 if usual else _LONGEST)
        self._seconds[job.phase] = min(max(guess, _SHORTEST), _LONGEST)
