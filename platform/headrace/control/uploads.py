"""Uploaded files. Each connection's, or unsaved form's, have a folder of their own in the home."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from headrace.contract import Misconfigured
from headrace.control.audit import Actor
from headrace.control.home import home
from headrace.control.jobs import blob_settings
from headrace.control.models import Connection

MOST_BYTES = 2 << 30
"""In one request."""
_NAME_BYTES = 200
_FOLDER = re.compile("[0-9a-f]{24}")
_UNCLAIMED = timedelta(days=1)


def root() -> Path:
    return home() / "uploads"


def holds(path: Path) -> bool:
    return ".." not in path.parts and root().resolve() in Path(os.path.realpath(path)).parents


def folder_at(path: str) -> Path | None:
    folder = Path(path)
    return folder if folder.parent == root() and _FOLDER.fullmatch(folder.name) else None


def new_folder() -> Path:
    return root() / secrets.token_hex(12)


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def add(
    actor: Actor, folder: Path, name: str, chunks: Iterable[bytes], endings: tuple[str, ...]
) -> None:
    """In place of any file of that name, and in one step, since a sync may be reading."""
    if blob_settings():
        raise Misconfigured(
            "The workers share no disk with this server, so they could not read an upload.",
            "Put the files in a bucket, and give its URL.",
        )
    if not name.lower().endswith(endings):
        raise Misconfigured(
            f"`{name}` cannot be read.", f"Save it as one of these: {', '.join(endings)}."
        )
    if name.startswith((".", "~$")) or "/" in name or len(name.encode()) > _NAME_BYTES:
        raise Misconfigured(
            f"`{name}` is the name of a hidden file, or is over {_NAME_BYTES} bytes.", "Rename it."
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".keep").touch()  # or with its last file removed it would look unmounted
    partial = folder / f".{secrets.token_hex(8)}"
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / name)
    finally:
        partial.unlink(missing_ok=True)
    actor.did("upload", f"file {name}", str(folder))


def remove(actor: Actor, folder: Path, name: str) -> None:
    """Its landed rows stay."""
    for file in files_in(folder):
        if file.name == name:
            file.unlink()
            actor.did("remove", f"file {name}", str(folder))


def tidy(now: datetime) -> None:
    """Removes what was left by a form that was never saved, or a connection since deleted."""
    folders = [folder for folder in root().glob("*") if folder_at(str(folder))]
    configs = str(list(Connection.objects.values_list("config"))) if folders else ""
    for folder in folders:
        if folder.name in configs:
            folder.touch()
        elif folder.stat().st_mtime < (now - _UNCLAIMED).timestamp():
            shutil.rmtree(folder, ignore_errors=True)
