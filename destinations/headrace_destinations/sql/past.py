"""Going back to a table's before-images, and removing rows so that nothing brings them back.

Every change to a row moves its `_synced_at` and leaves the row as it was among the images, with the
time `UNTIL` which it stood. So the table as of any moment is its older rows, and the images that
stood then.
"""

from headrace.contract.destination import DELETED, Stream
from headrace_destinations.sql.table import UNTIL, SqlTable


def restore(table: SqlTable, moment: str) -> tuple[int, int]:
    """Returns how many rows were taken out, and how many put back."""
    sql, at = table.sql, table.sql.instant(moment)
    table.keep_images()
    images, since = sql.table(table.images), f"t.{table.synced_at} >= {at}"
    stood = f"{images} t WHERE t.{table.synced_at} < {at} AND t.{sql.quote(UNTIL)} >= {at}"
    counts = table.count(f"{table.name} t WHERE {since}"), table.count(stood)
    if any(counts):
        table.displace(since)
        sql.change(table.name, sql.deleting(table.name, since))
        columns = table.listed([*table.shape.columns, DELETED])
        sql.change(
            table.name,
            f"INSERT INTO {table.name} ({columns}, {table.synced_at}) "
            f"SELECT {columns}, {sql.now} FROM {stood}",
        )
    return counts


def prune(table: SqlTable, before: str) -> None:
    if (sql := table.sql).exists(table.images):
        images, ended = sql.table(table.images), f"t.{sql.quote(UNTIL)} < {sql.instant(before)}"
        sql.change(images, sql.deleting(images, ended))


def purge(table: SqlTable, before: str) -> int:
    """Of the keys that were deleted before that moment, and have not come back."""
    key, at = table.listed(table.shape.key, "t"), table.sql.instant(before)
    long_gone = f"{table.is_deleted('t')} AND t.{table.synced_at} < {at}"
    keys = table.scratch(f"AS SELECT {key} FROM {table.name} t WHERE {long_gone}", table.shape.key)
    # After a change of key, a mirror too may have a live row with a deleted one's key.
    later = f"{table.same_key()} AND ({table.live('s')} OR s.{table.synced_at} >= {at})"
    since = f"EXISTS (SELECT 1 FROM {table.name} s WHERE {later})"
    table.sql.execute(table.sql.deleting(keys, since))
    purged = _remove(table, table.among(keys), by_key=True)
    return purged + (_remove(table, long_gone, by_key=False) if table.shape.mode == "mirror" else 0)


def erase(table: SqlTable, values: Stream) -> int:
    """Every version of each row that has ever had one of these values."""
    sql, key = table.sql, table.shape.key
    staged, columns = table.stage(values()), values().schema.names
    sql.look_up(staged, columns)
    matches = f"EXISTS (SELECT 1 FROM {staged} s WHERE {table.same(columns)})"
    if not key or set(columns) == set(key):
        return _remove(table, matches, by_key=bool(key))
    found = (
        f"SELECT {table.listed(key, 't')} FROM {each} t WHERE {matches}" for each in table.holders()
    )
    keys = table.scratch(f"AS {' UNION ALL '.join(found)}", key)
    removed = _remove(table, table.among(keys), by_key=True)
    return removed + _remove(table, matches, by_key=False)  # rows from before it had this key


def _remove(table: SqlTable, chosen: str, *, by_key: bool) -> int:
    sql = table.sql
    count = table.count(f"{table.name} t WHERE {chosen}")
    waiting = [
        sql.table(each) for each in (table.seen, table.missing) if by_key and sql.exists(each)
    ]
    for holder in (*table.holders(), *waiting):
        sql.change(holder, sql.deleting(holder, chosen))
    for holder in table.holders() if count else ():
        sql.analyze(holder, table.shape.columns)  # statistics hold sample values
    return count
