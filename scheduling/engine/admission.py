"""Jobs that no amount of waiting would start."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from scheduling.engine.fleet import capacity_of, suits
from scheduling.engine.jobs import selector_of
from scheduling.engine.reasons import counted
from scheduling.engine.records import Account, Job, JobClass, Node, Reason
from scheduling.engine.resources import LARGEST_REQUEST, gpus_in, replicas_in, resources_of


def why_never_fits(job: Job, nodes: Sequence[Node], accounts: Iterable[Account]) -> Reason | None:
    """Why a job could not start even on an empty cluster. Draining and borrowed GPUs count as coming back."""
    known = {account.id: account for account in accounts}
    if job.project not in known:
        return unknown_project(job)
    path = []
    account = known.pop(job.project, None)
    while account:
        path.append(account)
        account = None if account.parent is None else known.pop(account.parent, None)
    return why_malformed(job) or why_no_nodes(job, nodes) or why_over_cap(job, path)


def unknown_project(job: Job) -> Reason:
    return Reason("unknown-project", f"Its project (number {job.project}) is not known on this cluster.")


def why_malformed(job: Job) -> Reason | None:
    if job.gpus < 1 and job.job_class is not JobClass.FREE:
        text = f"It asks for {job.replicas} x {job.gpus_per_replica} GPUs, and only a free job can do without."
    elif job.roles:
        return next(
            filter(None, (why_malformed(replace(each, job_class=JobClass.FREE)) for _, each in roles_of(job))), None
        )
    elif job.replicas < 1 or job.gpus_per_replica < 0 or not (job.gpus_per_replica or job.cpu_millis):
        text = (
            f"It asks for {job.replicas} x {job.gpus_per_replica} GPUs, and a job needs a replica with a GPU or a CPU."
        )
    elif job.min_runtime_s < 0 or job.notice_s < 0:
        text = f"Its minimum runtime ({job.min_runtime_s} s) or its notice ({job.notice_s} s) is negative."
    elif not (0 <= job.cpu_millis <= LARGEST_REQUEST and 0 <= job.memory_mib <= LARGEST_REQUEST):
        text = (
            f"It asks for {job.cpu_millis / 1000:g} CPUs and {job.memory_mib:,} MiB a replica, which no node can give."
        )
    else:
        return None
    return Reason("malformed", text)


def why_over_cap(job: Job, path: Iterable[Account]) -> Reason | None:
    if job.job_class is JobClass.FREE:
        return None
    for account in path:
        if account.cap_gpus is not None and job.gpus > account.cap_gpus:
            text = (
                f"It needs {counted(job.gpus, 'GPU')}, and {account.name} may hold at most {account.cap_gpus} at once."
            )
            return Reason("over-cap", text, {"gpus": job.gpus, "cap_gpus": account.cap_gpus, "account": account.name})
    return None


def roles_of(job: Job) -> list[tuple[int, Job]]:
    """Each role with its number, as a job of its own. The widest come first, as they are the hardest to place."""
    roles = [(number, replace(job, roles=(), **asdict(role))) for number, role in enumerate(job.roles)]
    return sorted(roles, key=lambda each: (-each[1].gpus_per_replica, -each[1].replicas))


def _why_roles_do_not_fit(job: Job, nodes: Sequence[Node]) -> Reason | None:
    rooms = {node.name: capacity_of(node) for node in nodes if suits(node, selector_of(job))}
    usable = {node.name for node in nodes if not node.gpus}
    for number, role in roles_of(job):
        if reason := why_no_nodes(role, nodes):
            return replace(reason, numbers={**reason.numbers, "role": number})
        missing, need = role.replicas, resources_of(role.gpus_per_replica, role.cpu_millis, role.memory_mib)
        for name in sorted(rooms, key=lambda name: gpus_in(rooms[name])):
            is_open = not (job.one_per_node and name in usable) if role.gpus else name in usable
            if is_open and (count := replicas_in(rooms[name], need, min(missing, role.most_per_node))):
                rooms[name], missing = rooms[name] - count * need, missing - count
                usable.add(name)
        if missing:
            where = "The cluster has" if role.gpus else "Nodes without GPUs, and those of its other roles, have"
            return Reason(
                "too-large", f"{where} too little room left once its wider roles are placed.", {"role": number}
            )
    return None


def why_no_nodes(job: Job, nodes: Sequence[Node]) -> Reason | None:
    if job.roles:
        return _why_roles_do_not_fit(job, nodes)
    selector = selector_of(job)
    need = resources_of(job.gpus_per_replica, job.cpu_millis, job.memory_mib)
    room = 0
    for node in nodes:
        if job.gpus_per_replica <= node.gpus and suits(node, selector):
            room += replicas_in(capacity_of(node), need, job.most_per_node)
            if room >= job.replicas:
                return None
    return _what_is_missing(job, nodes, room)


def _what_is_missing(job: Job, nodes: Sequence[Node], room: int) -> Reason:
    if not nodes:
        return Reason("no-nodes", "The cluster has no nodes.")
    labelled = [node for node in nodes if job.labels.items() <= node.labels.items()]
    if not labelled:
        labels = ", ".join(f"{key}={value}" for key, value in sorted(job.labels.items()))
        return Reason("no-such-label", f"No node is labelled {labels}.", {"labels": labels})
    suited = [node for node in labelled if node.taints <= job.tolerations]
    if not suited:
        taints = ", ".join(sorted({taint for node in labelled for taint in node.taints - job.tolerations}))
        return Reason("tainted", f"Every node it could use has a taint that it does not tolerate: {taints}.")
    widest = max(node.gpus for node in suited)
    if job.gpus_per_replica > widest:
        text = f"A replica needs {counted(job.gpus_per_replica, 'GPU')}, and the largest node it can use has {widest}."
        return Reason("too-wide", text, {"gpus_per_replica": job.gpus_per_replica, "largest_node_gpus": widest})
    if not room:
        text = (
            f"No node has {counted(job.gpus_per_replica, 'GPU')} together with the {job.cpu_millis / 1000:g} CPUs "
            f"and {job.memory_mib:,} MiB of memory that a replica needs."
        )
        return Reason("cpu-or-memory", text, {"cpu_millis": job.cpu_millis, "memory_mib": job.memory_mib})
    text = (
        f"It needs {job.replicas:,} replicas of {counted(job.gpus_per_replica, 'GPU')}, "
        f"and the nodes it can use have room for {room:,}."
    )
    return Reason("too-large", text, {"replicas": job.replicas, "room_for_replicas": room})
