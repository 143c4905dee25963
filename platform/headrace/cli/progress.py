"""A sync's messages as they come, and on a terminal a bar for each table being read."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from headrace.cli.terminal import messages, say, text
from headrace.engine.job import Level, Observer, Step

_COLOURS = {Level.INFO: "dim", Level.WARNING: "yellow", Level.ERROR: "red"}


@contextmanager
def watching(connection: str) -> Iterator[Observer]:
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[counts]}"),
        TimeElapsedColumn(),
        console=messages,
        transient=True,
        disable=not messages.is_terminal,
    ) as progress:
        yield _Watcher(connection, progress)


class _Watcher(Observer):
    def __init__(self, connection: str, progress: Progress) -> None:
        self._connection = connection
        self._progress = progress
        self._bars: dict[str, TaskID] = {}
        self._rows: dict[str, dict[Step, int]] = {}
        self._expected: dict[str, int | None] = {}
        progress.add_task(connection, total=None, counts="")

    def started(self, table: str, estimated_rows: int | None) -> None:
        self._expected[table] = estimated_rows
        self._rows[table] = dict.fromkeys(Step, 0)

    def step(self, table: str, step: Step, rows: int) -> None:
        so_far = self._rows[table]
        so_far[step] += rows
        if step is Step.READ and table not in self._bars:
            label = f"  {text(table)}"
            self._bars[table] = self._progress.add_task(
                label, total=self._expected[table], counts=""
            )
        if table in self._bars:
            self._progress.update(
                self._bars[table],
                completed=so_far[Step.READ],
                counts=f"{so_far[Step.READ]:,} read, {so_far[Step.COMMITTED]:,} landed",
                visible=step is not Step.FINISHED,
            )

    def log(self, level: Level, message: str, table: str | None = None) -> None:
        say(f"{self._connection}: {message}", _COLOURS[level])
