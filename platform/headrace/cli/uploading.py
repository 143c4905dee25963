"""`upload`, as seen from a terminal."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.cli.terminal import local_time, say, show_table
from headrace.contract import Misconfigured

if TYPE_CHECKING:
    from headrace.cli import Place


def upload(place: "Place", name: str, files: Sequence[Path], destination: str) -> None:
    if missing := [file for file in files if not file.is_file()]:
        raise Misconfigured(f"There is no file {missing[0]}.")
    [(commonest, count)] = Counter(file.name for file in set(files)).most_common(1)
    if count > 1:
        raise Misconfigured(
            f"Several of these are called {commonest}, and would replace each other.",
            "Rename them.",
        )
    is_new = bool(destination) and name not in place.connection_names()
    for file in files:
        sent = place.upload(name, file, destination)
        say(f"Uploaded {sent.file} ({sent.size:,} bytes).")
        if is_new and file is files[0]:  # now, as a later file may be refused
            say(
                f"`{name}` is new, and paused so that you can first choose its keys and privacy "
                f"rules. To start it: headrace resume {name}"
            )
    if not is_new:
        say(f"The next sync of `{name}` reads what has changed.")


def remove(place: "Place", name: str, files: Sequence[Path]) -> None:
    for file in files:
        place.remove_upload(name, file.name)
        say(f"Removed {file.name}. The rows that it has landed stay.")


def show_files(place: "Place", name: str) -> None:
    if found := place.uploads(name):
        rows = ((each.file, each.size, local_time(each.uploaded_at)) for each in found)
        show_table(("File", "Bytes", "Uploaded"), rows)
    else:
        say(f"`{name}` has no files. Add some with: headrace upload {name} FILE")
