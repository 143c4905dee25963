"""A connection's landed tables put back in time, and rows taken out of them for good."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from headrace.contract import FixSettings, Misconfigured, did_you_mean
from headrace.contract.destination import Record, Warehouse
from headrace.engine.access import Access, opened
from headrace.engine.erasure import Erasure, spelled_for
from headrace.engine.holdings import Holdings
from headrace.engine.job import Job, Report
from headrace.engine.landed import Landed
from headrace.results import Counts

_DAY = timedelta(days=1)


def undo(job: Job, moment: str) -> dict[str, Counts]:
    """To what they were at that time by the destination's clock. No position moves, so the next
    sync first puts back what this displaces. It can be run again after a failure."""
    counts: dict[str, Counts] = {}
    with closing(Access(job.destination)) as access:
        tables = [each for each in _claimed(job, access).standing() if not each[1].archive]
        for record, landed in tables:
            if landed.undo_floor and _when(moment) < _when(landed.undo_floor):
                raise FixSettings(
                    f"{record.target} cannot go back that far. Its earlier rows have expired, or "
                    "were given up for a privacy rule, a new mode or a new table.",
                    "Choose a later sync.",
                )

        def put_back(record: Record, landed: Landed, warehouse: Warehouse) -> None:
            landed = landed.model_copy(update={"undone_at": landed.undone_at or warehouse.clock()})
            with warehouse.write(record) as writer:
                writer.shape, landed.has_images = landed.shape, True
                removed, restored = writer.restore(moment)
                if removed or restored:
                    writer.save(landed.stored())
            counts[landed.source] = Counts(inserted=restored, deleted=removed)

        for record, landed in tables:
            access.write(partial(put_back, record, landed))
    return {table: each for table, each in counts.items() if each != Counts()}


def redo(record: Record, landed: Landed, report: Report, warehouse: Warehouse) -> None:
    with warehouse.write(record) as writer:
        writer.shape = landed.shape
        _, restored = writer.restore(landed.undone_at)
        writer.save(landed.model_copy(update={"undone_at": ""}).stored())
    report.changed(landed.source, f"put back the {restored:,} rows that were undone")


def resolve(job: Job, table: str, columns: Sequence[str], values: Sequence[str]) -> Erasure:
    """What the user asked to erase, checked against what has landed."""
    with opened(job.destination) as warehouse:
        own = Holdings(job, warehouse).own
    known = {name: landed for record, landed in own.values() for name in _names(record, landed)}
    if not (landed := known.get(table)):
        raise Misconfigured(f"No table `{table}` has landed.{did_you_mean(table, known)}")
    sources = {name: source for source, name in landed.names.items()}
    names = [sources.get(name, name) for name in columns or landed.key]
    if not columns and not set(names) <= landed.names.keys():
        raise Misconfigured(
            f"`{table}` has no key of the source's.", "Name the column to go by, with `--column`."
        )
    for name in names:
        if landed.names.get(name) not in landed.columns:
            raise Misconfigured(
                f"`{table}` has no column `{name}`.{did_you_mean(name, landed.names)}"
            )
    if not (names and values) or len(values) % len(names):
        raise Misconfigured(f"Give a value for each of {', '.join(names)}, in that order.")
    rows = [values[start : start + len(names)] for start in range(0, len(values), len(names))]
    in_source = {new: old for old, new in _renames(job, landed).items()}
    made = job.choices.of(*landed.source_names).transform
    of_made = any(name in made and name not in in_source for name in names)
    return replace(Erasure.of(landed, names, rows).under(in_source), of_made=of_made)


def erase(job: Job, erasure: Erasure) -> int:
    """From the table, the copies that a change of mode has left, and their before-images."""
    removed = {}

    def remove(record: Record, landed: Landed, warehouse: Warehouse) -> None:
        spellings = spelled_for(erasure, landed, job.hash_key)
        if (renamed := erasure.under(_renames(job, landed))) != erasure:
            spellings += spelled_for(renamed, landed, job.hash_key)
        if spellings:
            with warehouse.write(record) as writer:
                writer.shape = landed.shape
                removed[record.target] = sum(writer.erase(each.to_reader) for each in spellings)
                writer.save(record.state)

    with closing(Access(job.destination)) as access:
        holdings = _claimed(job, access)
        names = holdings.names_of(erasure.table)
        for record, landed in holdings.standing():
            if landed.source in names:
                access.write(partial(remove, record, landed))
        access.warehouse().scrub()
    return sum(removed.values())


def needs_tidying(job: Job, landed: Landed) -> bool:
    """Once a day, or as often as rows may expire."""
    purge_after = _purge_after(job, landed)
    if not (landed.has_images or purge_after is not None):
        return False
    lifetimes = [purge_after, job.undo_for if landed.has_images else None]
    every = min(_DAY, *(each for each in lifetimes if each is not None))
    return time.time() - landed.tidied_at >= every.total_seconds()


def tidy(job: Job, record: Record, landed: Landed, report: Report, warehouse: Warehouse) -> None:
    """Before-images that are too old to undo with, and rows that have been deleted long enough."""
    landed, now, purged = landed.model_copy(), _when(warehouse.clock()), 0
    with warehouse.write(record) as writer:
        writer.shape = landed.shape
        if (purge_after := _purge_after(job, landed)) is not None:
            purged = writer.purge(_spelled(now - purge_after))
        if landed.has_images:
            writer.prune(oldest := _spelled(now - job.undo_for))
            landed.undo_floor = max(landed.undo_floor or oldest, oldest, key=_when)
            landed.has_images = bool(job.undo_for)
        landed.tidied_at = time.time()
        writer.save(landed.stored())
    if purged:
        report.changed(landed.source, f"purged {purged:,} deleted rows")


def _purge_after(job: Job, landed: Landed) -> timedelta | None:
    marks_deletions = landed.key and landed.has_rows and landed.mode != "append"
    return job.choices.of(*landed.source_names).purge_after if marks_deletions else None


def _renames(job: Job, landed: Landed) -> dict[str, str]:
    made = job.choices.of(*landed.source_names).transform.items()
    return {each.rename: name for name, each in made if each.rename and each.only_renames}


def _claimed(job: Job, access: Access) -> Holdings:
    access.warehouse().claim(job.connection)
    return Holdings(job, access.warehouse())


def _names(record: Record, landed: Landed) -> list[str]:
    return [record.target.table, str(record.target), landed.qualified_source, landed.source]


def _when(moment: str) -> datetime:
    return datetime.fromisoformat(moment)


def _spelled(moment: datetime) -> str:
    return f"{moment:%F %T.%f}+00"
