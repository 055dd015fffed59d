"""How many waiting pods make a gang whole. Its size label may also count pods that will never wait with them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from launchers.kubernetes.controllers import Controller
from launchers.kubernetes.pods import Pod
from launchers.kubernetes.workloads import Unreadable, Workloads


class GangSizes:
    def __init__(self, pods: Iterable[Pod], workloads: Workloads) -> None:
        self._workloads = workloads
        members = [pod for pod in pods if pod.gang]
        self._succeeded = self._count_succeeded([pod for pod in members if pod.names_tranche])
        self._elsewhere: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        """By namespace, gang and owner, the pods without GPUs that are left to another scheduler."""
        for pod in members:
            if not (pod.names_tranche or pod.gpus or pod.phase == "Failed" or pod.grace_s is not None):
                self._elsewhere[pod.namespace, pod.gang][workloads.owner_of(pod)] += 1

    def has_pods_elsewhere(self, pod: Pod) -> bool:
        return (pod.namespace, pod.gang) in self._elsewhere

    def is_whole(self, pods: Sequence[Pod]) -> bool:
        if not (pods and (terms := pods[0].terms)):
            return False
        first, elsewhere = pods[0], self._elsewhere.get((pods[0].namespace, terms.gang), Counter())
        sizes = {terms.size - count for count in (0, elsewhere[self._workloads.owner_of(first)], elsewhere.total())}
        with suppress(Unreadable):
            if first.controller and len(pods) == terms.size - 1:
                sizes.add(self._workloads.of(first.namespace, first.controller).workers_before_launcher)
        done = {0, *(self._succeeded[maker, terms.gang] for maker in self._makers(first))}
        return any(len(pods) == size - count % size for size in sizes if size > 0 for count in done)

    def batches(self, pods: Iterable[Pod]) -> Iterator[list[Pod]]:
        """The pods that name the same gang, as many at a time as it has, the oldest first.

        A controller that has enough pods for the gang keeps them together, so two Jobs with one label are two gangs.
        """
        groups = defaultdict(list)
        for pod in sorted(pods, key=lambda pod: (pod.created_s, pod.index, pod.name)):
            if pod.terms:
                groups[pod.namespace, pod.terms.gang].append(pod)
        for group in groups.values():
            size = max(pod.terms.size for pod in group if pod.terms)
            own: dict[Controller | None, list[Pod]] = defaultdict(list)
            for pod in group:
                own[pod.controller].append(pod)
                if len(own[pod.controller]) == size:
                    yield own.pop(pod.controller)
            left = {pod.uid for pods in own.values() for pod in pods}
            for whole in self._whole_by_owner([pod for pod in group if pod.uid in left]):
                left -= {pod.uid for pod in whole}
                yield whole
            rest = [pod for pod in group if pod.uid in left]
            yield from (rest[start : start + size] for start in range(0, len(rest), size))

    def _whole_by_owner(self, pods: Sequence[Pod]) -> Iterator[list[Pod]]:
        """A launcher that first came after its workers is there before them next time. It is left out again."""
        owned = defaultdict(list)
        for pod in pods:
            if pod.controller:
                owned[self._workloads.owner_of(pod)].append(pod)
        for members in owned.values():
            if whole := next(filter(self.is_whole, ([pod for pod in members if pod.gpus], members)), None):
                yield whole

    def _count_succeeded(self, pods: Sequence[Pod]) -> Counter[tuple[str, str]]:
        """By maker and gang, the pods that will not come again. They count once none of the others is on a node."""
        busy = {(maker, pod.gang) for pod in pods if pod.node and not pod.has_ended for maker in self._makers(pod)}
        done = (pod for pod in pods if pod.controller and pod.phase == "Succeeded" and pod.grace_s is None)
        return Counter(
            (maker, pod.gang) for pod in done for maker in self._makers(pod) if (maker, pod.gang) not in busy
        )

    def _makers(self, pod: Pod) -> set[str]:
        controller = pod.controller or pod.former_controller
        return {controller.uid, self._workloads.owner_of(pod)} if controller else set()
