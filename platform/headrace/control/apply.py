"""Making the stored configuration match a file, without undoing what was changed by other means."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from headrace.contract import HeadraceError, fingerprint
from headrace.control import broker, checks, source_logs, store
from headrace.control.audit import Actor
from headrace.control.change import Change, flat, nested, require_secrets_again, shown
from headrace.control.config import Configuration, DestinationConfig
from headrace.control.jobs import job_for
from headrace.control.mistakes import Mistakes
from headrace.control.parsing import Parser
from headrace.control.refusals import Conflict
from headrace.engine.choices import Rule
from headrace.engine.preflight import clearances
from headrace.results import ApplyResult


@dataclass(frozen=True)
class ApplyOptions:
    dry_run: bool = False
    prune: bool = False
    checks: bool = True
    overwrite: bool = False
    """Take the file's word for everything that it mentions."""
    clear_landed_values: bool = False
    agreed: str = ""
    """If given, the `digest` of the dry run that someone has confirmed. Nothing else is stored."""


def apply(
    wanted: Configuration, mistakes: Mistakes, actor: Actor, options: ApplyOptions
) -> ApplyResult:
    """Stores nothing after a conflict or a failed check, or if clearing was not agreed to."""
    merge = _Merge(wanted, mistakes, options)
    change, result = merge.change, merge.result
    change.authorise(actor)
    if result.conflicts:
        return result
    # Only its own workers may reach a source that has a queue. They check it once it is stored.
    queues = {name: change.after.connections[name].entry.queue for name in change.connections}
    in_reach = [name for name, queue in queues.items() if not queue]
    if options.checks:
        result.checks = list(checks.run_checks(change.after, change.destinations, in_reach))
        if any(check.errors for check in result.checks):
            return result
    result.clearances = cleared_by(change.before, change.after, change.connections)
    if options.dry_run or (result.clearances and not options.clear_landed_values):
        return result

    with store.locked():
        merge = _Merge(wanted, mistakes, options)  # something may have changed during the checks
        if merge.result.conflicts:
            return merge.result
        if options.agreed not in ("", digest(replace(merge.result, clearances=result.clearances))):
            raise Conflict(
                "The file would now do more, or less, than was shown. Nothing was changed.",
                "Choose it again, to see the difference as it is now.",
            )
        merge.change.commit(actor)
        if options.prune:
            store.forget_removed()
        for (section, name), entry in merge.newly_applied.items():
            store.remember_applied(section, name, entry)
        if options.checks:
            checks.record(change.after, change.destinations, in_reach, result.checks)
    result.stored, result.unfinished = True, list(source_logs.leave_abandoned(""))
    result.unfinished += source_logs.leave_to_queues()
    if options.checks and (pinned := [each for each in queues.items() if each[1]]):
        broker.send_to(broker.RECHECK, pinned)
        result.unfinished += [f"`{n}` is left to the queue `{q}` to check." for n, q in pinned]
    return result


def digest(result: ApplyResult) -> str:
    return fingerprint(result.difference, sorted(result.clearances))


def as_if_applied(wanted: Configuration, mistakes: Mistakes) -> Configuration:
    return _Merge(wanted, mistakes, ApplyOptions()).change.after


def cleared_by(before: Configuration, after: Configuration, connections: list[str]) -> list[str]:
    """The landed values that these connections' next syncs would clear for good, but for those
    that were agreed to earlier."""
    cleared = []
    for name in connections:
        due = clearances(job_for(after, name))
        if due and name in before.connections:
            with suppress(HeadraceError):  # its earlier destination may be gone
                agreed = clearances(job_for(before, name))
                due = [each for each in due if each not in agreed]
        for each in due:
            fate = "replaced by hashes" if each.rule is Rule.HASH else "set to null"
            cleared.append(f"{each.table}.{each.column}: {fate}")
    return cleared


class _Merge:
    """Three ways, key by key: the file as last applied, the file now, and what is stored."""

    def __init__(self, wanted: Configuration, mistakes: Mistakes, options: ApplyOptions) -> None:
        with store.locked():
            stored, last = store.load(), store.last_applied()
        self.result = ApplyResult()
        self.newly_applied: dict[tuple[str, str], dict[str, Any]] = {}
        document = (Configuration() if options.prune else stored).in_full()
        blended = []
        for section, configs in wanted.sections().items():
            for name, config in configs.items():
                entry, base = config.in_full(), last.get((section, name), {})
                if entry != base:
                    self.newly_applied[section, name] = entry
                current = stored.sections()[section].get(name)
                if not (current or options.overwrite) and (section, name) in last:
                    self.result.conflicts.append(f"{section}.{name}: in the file, but removed")
                if current and not options.overwrite and current.in_full() != base:
                    entry = self._blend(f"{section}.{name}", base, config, current)
                    blended.append((section, current, config))
                document[section][name] = entry

        variables = stored.variables() | wanted.variables()
        after = Parser(mistakes, variables=variables).configuration(document)
        for section, current, config in blended:
            merged = after.sections()[section][config.name]
            given = dict(config.settings.secrets().items() & merged.settings.secrets().items())
            require_secrets_again(current, merged, set(given))
        self.change = Change(stored, after, mistakes)
        self.result.difference = self.change.difference()
        self.result.connections = self.change.connections

    def _blend(
        self, place: str, base: dict[str, Any], file: DestinationConfig, stored: DestinationConfig
    ) -> dict[str, Any]:
        was, wanted, current = flat(base), flat(file.in_full()), flat(stored.in_full())
        blend, in_file, in_store = {}, shown(file), shown(stored)
        for key in wanted | current:
            where = f"{place}.{'.'.join(key)}"
            if current.get(key) in (was.get(key), wanted.get(key)):
                blend[key] = wanted.get(key)
                continue
            blend[key] = current.get(key)
            entry = (*key[:2], "enabled")
            taken_out = key[0] == "tables" and entry in was and entry not in wanted
            if wanted.get(key) == was.get(key) and not taken_out:
                self.result.kept.append(f"{where}: {in_store[key]}")
            elif in_file[key] == in_store[key]:
                self.result.conflicts.append(f"{where}: the file has another secret")
            else:
                self.result.conflicts.append(
                    f"{where}: {in_file[key]} in the file, but changed to {in_store[key]}"
                )
        return nested({key: value for key, value in blend.items() if value is not None})
