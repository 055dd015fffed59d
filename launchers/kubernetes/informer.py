"""A copy of all objects of one kind, kept current by a list and then a watch."""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, Self, TypeVar

from launchers.driver import ClusterError
from launchers.kubernetes.api import Api, Json, KubernetesRefusal

RETRY_AFTER_S = 1
FORBIDDEN_RETRY_AFTER_S = 30
FORBIDDEN = 403
EXPIRED = 410
MALFORMED = (ValueError, KeyError, TypeError, AttributeError)

Record = TypeVar("Record")
log = logging.getLogger(__name__)


class Mirror(Generic[Record]):
    """A thread reads the cluster. `items` changes only in `catch_up`, so callers need no lock."""

    def __init__(self, api: Api, path: str, read: Callable[[Json], Record], *, is_optional: bool = False) -> None:
        self.items: dict[str, Record] = {}
        """By NAMESPACE/NAME, or by name for what has no namespace."""
        self.is_forbidden = False
        """It is optional, and the launcher has to do without it."""
        self._api, self._path, self._read, self._is_optional = api, path, read, is_optional
        self._news: SimpleQueue[dict[str, Record] | tuple[str, Record | None, bool]] = SimpleQueue()
        self._trouble = f"Kubernetes has not listed {path} yet."
        self._has_tried, self._closed = threading.Event(), threading.Event()

    def start(self) -> Self:
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def close(self) -> None:
        self._closed.set()

    def require_current(self) -> None:
        self._has_tried.wait(RETRY_AFTER_S)
        if trouble := self._trouble:
            raise ClusterError(trouble)

    def catch_up(self) -> tuple[bool, list[Record]]:
        """Whether anything has changed, and the last state of what has been deleted."""
        has_changed, deleted = False, []
        for _ in range(self._news.qsize()):
            news = self._news.get()
            if isinstance(news, dict):
                self.items, has_changed = news, True
                continue
            name, record, is_deleted = news
            if is_deleted:
                has_changed = True
                self.items.pop(name, None)
                deleted += [record] if record else []
            elif record and record != self.items.get(name):
                self.items[name], has_changed = record, True
        return has_changed, deleted

    def _follow(self) -> None:
        version = ""
        while not self._closed.is_set():
            try:
                version = version or self._list()
                with self._api.watch(self._path, version) as events:
                    self._trouble, self.is_forbidden = "", False
                    self._has_tried.set()
                    for event in events:
                        version = event["object"]["metadata"]["resourceVersion"]
                        if self._closed.is_set():
                            return
                        if event["type"] != "BOOKMARK":
                            self._news.put((*self._entry(event["object"]), event["type"] == "DELETED"))
                self._closed.wait(RETRY_AFTER_S / 10)
            except ClusterError as error:
                self._pause(str(error))
            except Exception as error:
                # Whatever it is, the thread goes on: without it the launcher would act on a frozen picture.
                status = error.status if isinstance(error, KubernetesRefusal) else None
                if status != 429:
                    version = ""
                trouble = f"Kubernetes cannot watch {self._path}: {error}."
                if status == FORBIDDEN and self._is_optional:
                    if not self.is_forbidden:
                        log.warning("%s Apply the latest schedule.yaml.", trouble)
                    self.is_forbidden = True
                    self._pause("", FORBIDDEN_RETRY_AFTER_S)
                else:
                    self._pause(trouble, 0.1 if status == EXPIRED else RETRY_AFTER_S)

    def _list(self) -> str:
        items: dict[str, Record] = {}
        version = ""
        for page in self._api.pages(self._path):
            items |= {name: record for name, record in map(self._entry, page["items"] or ()) if record}
            version = page["metadata"]["resourceVersion"]
        self._news.put(items)
        return version

    def _entry(self, found: Json) -> tuple[str, Record | None]:
        name = ""
        try:
            name = "/".join(filter(None, (found["metadata"].get("namespace"), found["metadata"]["name"])))
            return name, self._read(found)
        except MALFORMED as error:
            log.warning("%s of %s is passed over, because it cannot be read: %s", name or "One", self._path, error)
            return name, None

    def _pause(self, trouble: str, seconds: float = RETRY_AFTER_S) -> None:
        self._trouble = trouble
        self._has_tried.set()
        self._closed.wait(seconds)
