"""What a launcher's core asks of the cluster that it drives."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from launchers.inventory import NodeReport
from launchers.protocol import Ability, Arrival, Decision, Event, Use


class ClusterError(Exception):
    """The cluster cannot be read or told anything just now. The core waits, and then repeats the call."""


class Driver(ABC):
    """A cluster. It is called from one thread, and may be told the same thing twice.

    A listing is whole or raises `ClusterError`: what is left out of one is taken to be gone.
    """

    name: str
    abilities: Collection[Ability] = ()
    withdraws_notices = False
    """Whether it can let a job stay that has had notice. Only then is `withdraw_notice` called."""

    def now(self) -> datetime:
        return datetime.now(UTC).replace(microsecond=0)

    def look(self) -> None:  # noqa: B027
        """Catch up with the cluster, and go on with what is under way. It is called many times a second."""

    @abstractmethod
    def inventory(self) -> Sequence[NodeReport]: ...

    @abstractmethod
    def running(self) -> Sequence[int]:
        """The attempts whose end has not been acknowledged."""

    @abstractmethod
    def start(self, decision: Decision) -> None: ...

    @abstractmethod
    def give_notice(self, decision: Decision) -> None: ...

    def withdraw_notice(self, decision: Decision) -> None:  # noqa: B027
        """Call off the kill. If the job leaves because of the signal all the same, it ends as interrupted."""

    @abstractmethod
    def kill(self, attempt: int) -> None: ...

    @abstractmethod
    def events(self) -> Sequence[Event]:
        """All that has happened and has not been acknowledged."""

    @abstractmethod
    def acknowledge(self, events: Sequence[Event]) -> None: ...

    def arrivals(self) -> Sequence[Arrival]:
        """Every job submitted through the cluster for Tranche to start, for as long as it waits or runs there."""
        return ()

    def turn_away(self, key: str, reason: str) -> None:  # noqa: B027
        """Tell an arrival's owner why it is not queued. It is offered again later."""

    def inform(self, key: str, terms: str) -> None:  # noqa: B027
        """Tell an arrival's owner the terms on which it has been queued."""

    def announce_limits(self, stated: Mapping[str, str]) -> None:  # noqa: B027
        """Let the cluster tell a job without a time limit what it gets, as it is submitted. `stated` is by account."""

    def remove(self, key: str, reason: str) -> None:  # noqa: B027
        """An arrival has ended in Tranche, and will not be started again."""

    def uses(self) -> Sequence[Use]:
        """The work that holds GPUs without Tranche, and what has ended of it since it was last acknowledged."""
        return ()

    def acknowledge_uses(self, uses: Sequence[Use]) -> None:  # noqa: B027
        """The server has these."""
