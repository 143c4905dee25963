"""The uploads of a connection that is named, where the dashboard's form holds their folder."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from headrace.contract import Misconfigured, Shown, TryAgain, did_you_mean, registry
from headrace.control import edits, uploads
from headrace.control.audit import Actor
from headrace.control.models import Connection
from headrace.control.refusals import Conflict, NotFound
from headrace.results import UploadResult

_NEW_SERVICE = "files"
_CHUNK_BYTES = 1 << 20


def listed(name: str) -> list[UploadResult]:
    return list(map(_result, uploads.files_in(_folder_of(edits.connection_named(name)))))


def put(
    actor: Actor, name: str, file: str, read: Callable[[int], bytes], size: int, destination: str
) -> UploadResult:
    """Given a `destination`, it makes the connection if there is none."""
    if size > uploads.MOST_BYTES:
        raise Misconfigured(
            f"`{file}` is over {uploads.MOST_BYTES >> 30} GB.",
            "Compress it, or have a connection read it from a folder or a bucket.",
        )
    entry: edits.Entry = {}
    if destination and not Connection.objects.filter(name=name).exists():
        edits.destination_named(destination)
        service, folder = _NEW_SERVICE, uploads.new_folder()
        # Paused, so that nothing lands before its privacy rules are chosen.
        entry = {"service": service, "destination": destination, "paused": True}
        entry["config"] = dict.fromkeys(_endings(service), str(folder))
        edits.prepare_new(actor, "connections", name, entry)  # refused before the file is read
    else:
        connection = _existing(name, destination)
        service, folder = connection.service, _folder_of(connection)
    endings = tuple(ending for each in _endings(service).values() for ending in each)
    uploads.add(actor, folder, file, _exactly(size, read, file), endings)
    if entry:
        edits.create(actor, "connections", name, entry)
    return _result(folder / file)


def remove(actor: Actor, name: str, file: str) -> None:
    folder = _folder_of(edits.connection_named(name))
    if file not in (known := [each.name for each in uploads.files_in(folder)]):
        raise NotFound("Upload", f"`{name}` has no file `{file}`.{did_you_mean(file, known)}")
    uploads.remove(actor, folder, file)


def _existing(name: str, destination: str) -> Connection:
    try:
        connection = edits.connection_named(name)
    except NotFound as error:
        raise NotFound(error.kind, f"{error} To make it, give a destination too.") from None
    if destination not in ("", present := connection.destination.name):
        raise Conflict(f"`{name}` exists already, and lands in `{present}`.")
    return connection


def _folder_of(connection: Connection) -> Path:
    """Never one outside the upload folder, which an editor could then write to."""
    for setting in _endings(connection.service):
        if folder := uploads.folder_at(connection.config.get(setting) or ""):
            return folder
    raise Conflict(
        f"`{connection.name}` does not read uploads.",
        "To make a connection that does, upload under a new name, and give a destination.",
    )


def _endings(service: str) -> dict[str, tuple[str, ...]]:
    """By each setting that takes uploads."""
    return {
        setting: shown.upload
        for setting, info in registry.settings_class("source", service).model_fields.items()
        for shown in info.metadata
        if isinstance(shown, Shown) and shown.upload
    }


def _exactly(size: int, read: Callable[[int], bytes], file: str) -> Iterator[bytes]:
    """Half a file must not replace the whole one: its other rows would be marked deleted."""
    while size > 0:
        if not (chunk := read(min(size, _CHUNK_BYTES))):
            raise TryAgain(f"`{file}` did not arrive whole.", "Upload it again.")
        size -= len(chunk)
        yield chunk


def _result(file: Path) -> UploadResult:
    status = file.stat()
    return UploadResult(file.name, status.st_size, datetime.fromtimestamp(status.st_mtime, UTC))
