"""What is kept of the output of an attempt's pods."""

from collections import Counter

from launchers.kubernetes import actions
from launchers.kubernetes.attempt_state import AttemptState
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.progress import Replica
from launchers.live_output import Read
from launchers.protocol import MAX_LOG_CHARS


def keep_output(state: AttemptState, ended: Replica, pod: Pod) -> None:
    """Call it when a pod has ended by itself, and before the others are stopped."""
    progress, has_failed = state.progress, pod.phase == "Failed"
    if not state.stay.decision.job.roles:
        if has_failed or ended.joined_s or ended is progress.replicas[0]:
            state.stay.log = actions.log_tail(state.view.api, pod)
    elif has_failed or progress.is_done or (state.key and _is_first_of_role(state, ended)):
        state.stay.log = _of_roles(state, ended)()


def reader_of(state: AttemptState) -> Read:
    """Once the attempt is ending, what `keep_output` has kept stays."""
    if state.progress.ending:
        return str
    if state.stay.decision.job.roles:
        return _of_roles(state, None)
    pod = state.find(state.progress.replicas[0])
    return lambda: actions.log_tail(state.view.api, pod) if pod else ""


def _is_first_of_role(state: AttemptState, replica: Replica) -> bool:
    return replica is next(each for each in state.progress.replicas if each.role == replica.role)


def _of_roles(state: AttemptState, last: Replica | None) -> Read:
    """That of each role's first pod, and then of the one that has ended."""
    counts, titles = Counter[str](), []
    for replica in state.progress.replicas:
        if replica is last or not counts[replica.role]:
            titles.append((replica, f"[{replica.role} {counts[replica.role]}] "))
        counts[replica.role] += 1
    titles.sort(key=lambda each: each[0] is last)
    pods = [(state.find(replica), title) for replica, title in titles]
    share = MAX_LOG_CHARS // len(titles)
    return lambda: "".join(_titled(actions.log_tail(state.view.api, pod), title, share) for pod, title in pods if pod)


def _titled(text: str, title: str, most_chars: int) -> str:
    """Only whole lines, since the server could not mask a part of a secret."""
    lines, kept = text.splitlines(), []
    for line in reversed(lines[:-1] if len(text.encode()) >= actions.LOG_BYTES else lines):
        if (most_chars := most_chars - len(title) - len(line) - 1) < 0:
            break
        kept.append(f"{title}{line}\n")
    return "".join(reversed(kept))
