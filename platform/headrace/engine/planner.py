"""From what the source has, what the user chose and what has landed, to what this sync does."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from headrace.contract import (
    HeadraceError,
    Misconfigured,
    Table,
    fingerprint,
    snake_case,
)
from headrace.contract.destination import (
    DELETED,
    FIVETRAN_NAMES,
    SYNCED_AT,
    Bookkeeping,
    Record,
    Target,
)
from headrace.contract.events import EventSource
from headrace.contract.patterns import is_pattern
from headrace.engine import names
from headrace.engine.choices import Rule
from headrace.engine.entries import EntryCheck
from headrace.engine.erasure import require_columns
from headrace.engine.holdings import Holdings
from headrace.engine.into.planning import require_a_fit
from headrace.engine.job import Job, Report
from headrace.engine.landed import Landed
from headrace.engine.leaks import LeakWatch
from headrace.engine.peeking import columns_of
from headrace.engine.plan import Plan
from headrace.engine.privacy import Rules
from headrace.engine.selecting import select
from headrace.engine.transforms.planning import made_from, transformer_for, warn_of_blocked


class Planner:
    def __init__(self, job: Job, report: Report, warehouse: Bookkeeping) -> None:
        self.job, self.report, self.warehouse = job, report, warehouse
        self.holdings = Holdings(job, warehouse)
        self.misconfigured: set[str] = set()
        """The tables whose settings `plan` has refused."""
        self._others: dict[str, set[str]] = {}
        self._discovered = set(self.holdings.own)
        self._protected = [
            landed
            for _, landed in self.holdings.own.values()
            if set(landed.rules.values()) - {Rule.KEEP}
        ]

    def plan(self, discovered: Sequence[Table], *, needs_a_table: bool = False) -> list[Plan]:
        """A plan for each chosen table that can be synced. The others are reported.

        With `needs_a_table`, unreadable tables are not left out if there is no other, but fail.
        """
        chosen = self._choose(discovered, needs_a_table)
        self._discovered = {table.id for table in discovered if not table.unreadable}
        # A rule for an event's field, or for its table, waits until one comes.
        check = EntryCheck(self.job, self.report, self.holdings.own)
        refused = {} if self.job.of_events else check.run(discovered, chosen)
        targets = self.targets([table for table, _ in chosen])
        existing = self.warehouse.tables({target.schema for target in targets.values()})
        plans = []
        for table, entries in chosen:
            try:
                if table.id in refused:
                    raise refused[table.id]
                plans.append(self._plan(table, entries, targets[table.id], existing))
            except HeadraceError as error:
                self.report.fail(error, table.id, private=False)
                if isinstance(error, Misconfigured):
                    self.misconfigured.add(table.id)
        empty = self.warehouse.empty([plan.record.target for plan in plans if plan.exists])
        for plan in plans:
            plan.empty = not plan.exists or plan.record.target in empty
        return plans

    def alone(self, table: Table, entries: list[str]) -> Plan:
        """As if it had not landed, and whatever the other entries are."""
        return self._plan(table, entries, self.targets([table])[table.id], {})

    def _choose(
        self, discovered: Sequence[Table], needs_a_table: bool
    ) -> list[tuple[Table, list[str]]]:
        chosen, skipped = [], []
        for table in discovered:
            entries = self.job.choices.matching(table.id, table.qualified)
            if not entries and table.estimated_rows and isinstance(self.job.source, EventSource):
                self.report.warn(
                    f"Events for `{table.id}` wait, as no entry under `tables` takes it."
                )
            if not entries or not self.job.choices.entries[entries[-1]].enabled:
                continue
            expected = table.id in self.holdings.own or not is_pattern(entries[-1])
            if (table.schema or self.job.schema) in self.job.choices.excluded_schemas:
                continue
            if not (expected or self.job.choices.new_tables):
                continue
            if table.unreadable and not expected:
                skipped.append((table, entries))
            elif expected or not self._is_our_own_copy(table):
                chosen.append((table, entries))
        if needs_a_table and not chosen:
            return skipped
        if skipped:
            first, others = skipped[0][0], [table.id for table, _ in skipped[1:]]
            shown = ", ".join(others[:10]) + (", …" if others[10:] else "")
            also = f" Also left out, as they cannot be read: {shown}." if others else ""
            self.report.warn(f"{first.id} is left out. {first.unreadable}{also}")
        return chosen

    def _is_our_own_copy(self, table: Table) -> bool:
        """Source and destination may be one database, and copies must not be copied again."""
        columns = {column.name for column in table.columns}
        return (
            Target(table.schema, table.name) in self.holdings.records
            and {SYNCED_AT, DELETED} <= columns
        )

    def targets(self, tables: Sequence[Table]) -> dict[str, Target]:
        limit = self.job.destination.capabilities.name_bytes
        targets = {source: record.target for source, (record, _) in self.holdings.own.items()}
        taken = defaultdict(set)
        for target in (*targets.values(), *(record.target for record, _ in self.holdings.archives)):
            taken[target.schema].add(target.table)
        new = [table for table in tables if table.id not in targets]
        for table in sorted(new, key=lambda t: (snake_case(t.name) != t.name, t.id)):
            spell, schema = self.job.spelling(table), self._schema(table)
            like_fivetran = self.job.destination.like_fivetran
            theirs = self._adoptable(schema) - taken[schema] if like_fivetran else ()
            given = names.matched([table.name], theirs) if theirs else {}
            given = given or names.assign([table.name], taken[schema], limit, spell)
            targets[table.id] = Target(schema, given[table.name])
            taken[schema].add(given[table.name])
        return targets

    def _schema(self, table: Table) -> str:
        prefixes = self.job.prefix_schemas or self.job.destination.like_fivetran
        plain = not table.schema or (table.in_default_schema and not prefixes)
        suffix = "" if plain else f"_{self.job.spelling(table)(table.schema)}"
        return names.shortened(
            self.job.schema + suffix, self.job.destination.capabilities.name_bytes
        )

    def _adoptable(self, schema: str) -> set[str]:
        if schema not in self._others:
            found = self.warehouse.tables([schema]).items()
            self._others[schema] = {
                target.table
                for target, columns in found
                if SYNCED_AT in columns
                and not (target in self.holdings.records and self.holdings.records[target].state)
            }
        return self._others[schema]

    def _plan(
        self, table: Table, entries: list[str], target: Target, existing: dict[Target, set[str]]
    ) -> Plan:
        if table.unreadable:
            raise table.unreadable
        choice = self.job.choices.entries[entries[-1]]
        if choice.into:
            record, landed = Record(target, self.job.connection, ""), self._blank(table)
        else:
            record, landed = self._landed(table, target, existing.get(target))
        exists = target in existing and not choice.into
        if adopts := exists and not record.state:
            self._announce_adoption(table, target, Rules.of(self.job.choices, entries))
        if adopts or not exists:
            landed.mode = choice.mode
        if self.job.erasures and table.id not in self.holdings.own and not choice.into:
            landed.formerly = self._earlier_names(table)
        rules = Rules.of(self.job.choices, entries)
        if transformer := transformer_for(self.job, table, choice, rules, landed.known):
            rules = Rules.of(self.job.choices, entries, made_from(self.job, transformer))
            warn_of_blocked(self.report, table, transformer, rules, landed)
        if {table.id, table.qualified} <= set(entries) and table.id != table.qualified:
            raise Misconfigured(
                f"`{table.id}` and `{table.qualified}` under `tables` are the same table.",
                "Make them one entry.",
            )
        if landed.names and not self.job.choices.new_columns:
            named = {*choice.transform, *(transformer.sources() if transformer else ())}
            rules = replace(rules, admitted=landed.admitted | named)
        unasked = table.id not in self.holdings.own and is_pattern(entries[-1])
        watch = LeakWatch(rules, landed, self._protected if unasked else ())
        if isinstance(self.job.source, EventSource) and not self.job.source.packs:
            watch.check_unpacking()
        if table.columns:
            watch.check_renames(table.columns)
            present = [*(column.name for column in table.columns), *choice.transform]
            for written in watch.check_names(present, landed.known):
                self.report.warn(f"{table.id}: the column of the rule `{written}` is gone.")
        selection = select(self.job, self.report, table, choice, rules, landed, transformer)
        _, why = choice.way(table, self.job.choices.method)
        hashes = Rule.HASH in rules.written.values()
        facts = fingerprint(
            table.fingerprint,
            [(column.name, column.type, rules(column.name)) for column in selection.columns],
            selection.key,
            # Without declared columns, only the rules themselves say what will be protected.
            None if table.columns else (rules.written, self.job.choices.new_columns),
            fingerprint(self.job.hash_key.hex()) if hashes else None,
            *(
                [transformer.fingerprint, list(map(rules, sorted(choice.transform)))]
                if transformer
                else ()
            ),
            *(
                [require_a_fit(self.job, table, choice.into, rules, transformer)]
                if choice.into
                else ()
            ),
        )
        plan = Plan(
            selection,
            choice,
            rules,
            watch,
            record,
            landed,
            facts,
            exists,
            self.job.of_events,
            not_by_log=why and f"{table.id} goes by compare and not by the log, as {why}.",
            transformer=transformer,
            adopts=adopts,
            at_once=choice.into is not None,
        )
        ids = {*self.holdings.names_of(table.id), *landed.formerly} if self.job.erasures else ()
        plan.erasures = [
            each.under(plan.renamed) for each in self.job.erasures if each.table in ids
        ]
        if table.columns:
            require_columns(plan.erasures, present)
        return plan

    def _earlier_names(self, table: Table) -> tuple[str, ...]:
        """If it is new, and has just the columns of a table with erasures that is gone."""
        erased = {each.table for each in self.job.erasures}
        for source, (_, landed) in self.holdings.own.items():
            names = self.holdings.names_of(source)
            if erased.isdisjoint(names) or not self._discovered.isdisjoint(names):
                continue
            had = {name for name in landed.names if not landed.is_retired(name)}
            had -= landed.made_from.keys()
            if had <= set(columns_of(self.job, table, (), had)) <= landed.known:
                self.report.warn(
                    f"{table.id} seems to be {source}, renamed. The rows that were erased from "
                    "that are kept out of it."
                )
                return tuple(sorted(names))
        return ()

    def _announce_adoption(self, table: Table, target: Target, rules: Rules) -> None:
        fates = {
            Rule.HASH: "gets new hashes, as Fivetran's cannot be made here",
            Rule.BLOCK: "is emptied",
        }
        protected = (
            f" `{name}` {fates[rule]}." for name, rule in rules.written.items() if rule in fates
        )
        self.report.warn(f"{table.id}: {target} is adopted, with all its rows.{''.join(protected)}")

    def _blank(self, table: Table) -> Landed:
        return Landed(
            source=table.id, qualified_source=table.qualified, base_schema=self.job.schema
        )

    def _landed(
        self, table: Table, target: Target, columns: set[str] | None
    ) -> tuple[Record, Landed]:
        record = self.holdings.records.get(target) or Record(target, self.job.connection, "")
        blank = self._blank(table)
        _, landed = self.holdings.own.get(table.id, (None, None))
        if columns is None:
            if landed:
                kept = ("names", "rules", "formerly", "identities")
                blank = blank.model_copy(update={name: getattr(landed, name) for name in kept})
            return Record(target, self.job.connection, "", record.version), blank
        if landed and {SYNCED_AT, DELETED} <= columns:
            landed.lose_all_but(columns)
            return record, landed
        if landed and columns & {f"#{SYNCED_AT}", FIVETRAN_NAMES[SYNCED_AT]}:
            raise Misconfigured(
                f"{target} has the system columns of another `system_columns`.",
                "Set that back, or give this connection another `schema`.",
            )
        like_fivetran = self.job.destination.like_fivetran
        mark = SYNCED_AT if like_fivetran else FIVETRAN_NAMES[SYNCED_AT]
        if mark in columns and not record.state:
            if self.job.adopts and like_fivetran:
                return record, blank
            raise Misconfigured(
                f"{target} is already there, and seems to be Fivetran's.",
                "To take it over, pause it there, set `adopt: true`, and give the destination "
                "`system_columns: fivetran`.",
            )
        raise Misconfigured(
            f"{target} belongs to the connection `{record.connection}`."
            if record.state and not landed
            else f"{target} is already there, and Headrace did not make it.",
            "Give this connection another `schema`, or move that table away.",
        )
