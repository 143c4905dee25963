"""What is the same in every cloud: names, patience, and what a failure means."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from functools import partial
from typing import ClassVar, Literal, NamedTuple, TypeVar

from headrace.contract.errors import FixData, FixSettings, HeadraceError, TryAgain

GIVE_UP_SECONDS = 9
SILENCE_SECONDS = 4
"""How long one attempt waits to connect, or for the next byte."""
CONNECTIONS = 32
_PATIENCE = 15
_PAUSES = (0.1, 0.4)

Action = Literal["write", "list", "read", "delete"]
T = TypeVar("T")


class Reach(NamedTuple):
    place: str
    """For messages."""
    bucket: str
    endpoint: str
    prefix: str = ""
    patient: bool = False
    """Nobody waits for the answer, and it may be large."""
    setting: str = "bucket"
    """The one that names the bucket, for the cures."""

    @property
    def silence(self) -> float:
        return SILENCE_SECONDS * (_PATIENCE if self.patient else 1)


@dataclass(frozen=True)
class S3Login:
    auth: Literal["key", "ambient", "public"]
    key_id: str = ""
    secret: str = field(default="", repr=False)
    role_arn: str = ""
    external_id: str = ""


class Listed(NamedTuple):
    key: str
    modified_ns: int
    size: int
    version: str
    """Its etag, or in GCS its generation."""

    @classmethod
    def of(cls, key: str, modified: datetime, size: int, version: object) -> "Listed":
        return cls(key, round(modified.timestamp() * 10**6) * 1000, size, str(version))


Page = tuple[list[Listed], str | None]
"""With the token of the next, if there is one."""


class Fault(Enum):
    REWRITTEN = auto()
    ARCHIVED = auto()
    PASSING = auto()
    LOGIN = auto()
    PERMISSION = auto()
    NO_BUCKET = auto()
    NO_OBJECT = auto()
    OTHER = auto()

    @staticmethod
    def of(status: int | None) -> "Fault":
        """What an HTTP status says by itself. None is no answer at all."""
        if not status or status in (408, 429) or (status >= 500 and status != 501):
            return Fault.PASSING
        return {401: Fault.LOGIN, 403: Fault.PERMISSION, 412: Fault.REWRITTEN}.get(
            status, Fault.OTHER
        )


class Bucket(ABC):
    """The objects under a prefix. Threads may share it; a forked process opens its own."""

    _login_cure: ClassVar[str]
    _permission_cures: ClassVar[Mapping[Action, str]]
    _deletes_per_request: ClassVar[int] = 1

    def __init__(self, reach: Reach) -> None:
        self._place, self._setting = reach.place, reach.setting
        self._folder = f"{reach.prefix}/" if reach.prefix else ""
        self._silence = reach.silence
        self._seconds = GIVE_UP_SECONDS * (_PATIENCE if reach.patient else 1)

    def listing(self, start: str) -> Iterator[Listed]:
        """Of all whose keys start so, in their order."""
        token: str | None = None
        while True:
            page, token = self._call("list", partial(self._page, self._folder + start, token))
            yield from page
            if not token:
                return

    def read(self, listed: Listed, start: int, length: int) -> bytes:
        """Raises if the object is no longer the one that was listed."""
        return self._call("read", partial(self._range, listed, start, length))

    def put(self, name: str, content: bytes) -> None:
        """Replaces any object of that name. One that was given up on may still arrive."""
        self._call("write", lambda: self._put(self._folder + name, content))

    def get(self, name: str) -> bytes:
        return self._call("read", lambda: self._get(self._folder + name))

    def delete(self, names: Sequence[str]) -> None:
        """A missing object is no error. After a failure, some may be gone and others not."""
        keys, size = [self._folder + name for name in names], self._deletes_per_request

        def delete_from(start: int) -> None:
            self._call("delete", lambda: self._delete(keys[start : start + size]))

        with ThreadPoolExecutor(CONNECTIONS) as threads:
            list(threads.map(delete_from, range(0, len(keys), size)))

    @abstractmethod
    def _page(self, start: str, token: str | None) -> Page: ...

    @abstractmethod
    def _range(self, listed: Listed, start: int, length: int) -> bytes: ...

    @abstractmethod
    def _put(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def _get(self, key: str) -> bytes: ...

    @abstractmethod
    def _delete(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def _fault(self, error: Exception) -> Fault: ...

    def _call(self, action: Action, request: Callable[[], T]) -> T:
        give_up = time.monotonic() + self._seconds

        def attempts() -> T:
            pauses = list(_PAUSES)
            while True:
                try:
                    return request()
                except HeadraceError:
                    raise
                except Exception as error:
                    failure = self._failure(action, error)
                worth_another = pauses and time.monotonic() + self._silence < give_up
                if not (isinstance(failure, TryAgain) and worth_another):
                    raise failure
                time.sleep(pauses.pop(0))

        # The libraries limit each silence but not the whole, which a slow resolver, a host of
        # many addresses or a trickling answer would stretch.
        thread = ThreadPoolExecutor(1)
        try:
            return thread.submit(attempts).result(self._seconds)
        except TimeoutError:
            raise self._unreachable(action, f"Not done in {self._seconds} seconds.") from None
        finally:
            thread.shutdown(wait=False)

    def _failure(self, action: Action, error: Exception) -> HeadraceError:
        place, said = self._place, str(error)
        if "CERTIFICATE_VERIFY_FAILED" in said:
            return FixSettings(
                f"The TLS certificate of {place} is not trusted.",
                "Set `endpoint` to a name that has a certificate from a public authority.",
                detail=said,
            )
        match self._fault(error):
            case Fault.REWRITTEN:
                return TryAgain("It changed while it was read.", "The next sync reads it again.")
            case Fault.ARCHIVED:
                cure = "Restore it, or leave it out by a `pattern`."
                return FixData("It is in an archive class, which cannot be read.", cure)
            case Fault.PASSING:
                return self._unreachable(action, said)
            case Fault.LOGIN:
                return FixSettings(f"{place} refused the login.", self._login_cure, detail=said)
            case Fault.PERMISSION:
                cure = self._permission_cures[action]
                return FixSettings(f"The login may not {action} in {place}.", cure, detail=said)
            case Fault.NO_BUCKET:
                cure = f"Create it, or check `{self._setting}`."
                return FixSettings(f"The bucket of {place} does not exist.", cure, detail=said)
            case Fault.NO_OBJECT:
                cure = "Restore it, and see that no lifecycle rule or other program deletes there."
                return FixData(f"An object is missing from {place}.", cure, detail=said)
            case Fault.OTHER:
                cure = f"Check `{self._setting}` and `endpoint`, and the bucket's own rules."
                return FixSettings(f"{place} refused to {action}.", cure, detail=said)

    def _unreachable(self, action: Action, said: str) -> TryAgain:
        return TryAgain(
            f"Could not {action} in {self._place}.",
            "If it lasts, check any `endpoint`, and that the store is up and reachable from here.",
            detail=said,
        )
