"""When simulated jobs join the queue: after those that they depend on, and in turn within an array's limit."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from scheduling.simulation.workload import SimulatedJob


class SimulatedConditions:
    """Each method returns the jobs that join the queue because of what it is told."""

    def __init__(self, work: Sequence[SimulatedJob]) -> None:
        self._work = work
        self._unmet = {each.job.id: 1 + len(each.after) for each in work if each.has_conditions}
        """Its own arrival counts as one."""
        self._dependants = defaultdict[int, list[tuple[int, bool | None]]](list)
        for each in work:
            for earlier, must_complete in each.after.items():
                self._dependants[earlier].append((each.job.id, must_complete))
        self._active, self._lines = Counter[int](), defaultdict[int, deque[int]](deque)

    def arrive(self, job: int) -> Iterator[int]:
        return self._meet_one(job) if self._work[job].has_conditions else iter([job])

    def end(self, job: int, *, has_completed: bool) -> Iterator[int]:
        """A job that can never run ends too, without completing."""
        if turn := self._work[job].turn:
            self._active[turn.array] -= 1
            yield from self._next_in_line(turn.array)
        ended = [(job, has_completed)]
        for earlier, completed in ended:
            for later, must_complete in self._dependants.pop(earlier, ()):
                if must_complete in (None, completed):
                    yield from self._meet_one(later)
                elif self._unmet.pop(later, None):
                    ended.append((later, False))

    def _meet_one(self, job: int) -> Iterator[int]:
        if job not in self._unmet:
            return
        self._unmet[job] -= 1
        if not self._unmet[job] and (turn := self._work[job].turn):
            self._lines[turn.array].append(job)
            yield from self._next_in_line(turn.array)
        elif not self._unmet[job]:
            yield job

    def _next_in_line(self, array: int) -> Iterator[int]:
        line = self._lines[array]
        if line and (turn := self._work[line[0]].turn) and self._active[array] < turn.max_running:
            self._active[array] += 1
            yield line.popleft()
