"""The work of the commands in `administration`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click
from django.conf import settings

from headrace.cli.terminal import local_time, say, show, show_table
from headrace.contract import registry
from headrace.control import accounts, added_sources, backups, channels, keys, rotation
from headrace.control.audit import Actor
from headrace.control.models import ApiKey, AuditEvent, Channel, Notice, User
from headrace.control.refusals import NotFound


def back_up(file: Path, *, with_keys: bool) -> None:
    if backups.back_up(Actor.shell(), file, with_keys=with_keys):
        say(f"Wrote {file}. It holds the secret keys too, so guard it like your passwords.")
    else:
        say(f"Wrote {file}. Restoring it takes the secret keys, which are not in it.")


def restore(file: Path) -> None:
    with file.open("rb") as opened:
        kept = backups.restore(Actor.shell(), opened, str(file))
    if kept:
        say(f"What it replaced is kept in {kept}.")
    say(f"Restored {file}. Everyone has to sign in again.")


def rotate() -> None:
    count = rotation.rotate(Actor.shell())
    key = "the first key of HEADRACE_SECRET_KEYS" if keys.in_environment() else "a new key"
    say(f"Encrypted {count:,} values with {key}. To give up the earlier ones: headrace keys retire")


def retire() -> None:
    count = rotation.retire(Actor.shell())
    if keys.in_environment():
        say("All but the first key can now be taken out of HEADRACE_SECRET_KEYS.")
    else:
        say(f"Earlier keys given up: {count}. Backups made under them still need them.")


def add_channel(name: str, url: str, kinds: Sequence[str]) -> None:
    if secret := channels.add(Actor.shell(), name, url, kinds):
        say("Its requests are signed with this secret, which is shown only this once:")
        show(secret)
    say(f"Added. To try it: headrace alerts test {name}")


def show_channels() -> None:
    rows = [(c.name, c.service, ", ".join(c.kinds) or "all") for c in Channel.objects.all()]
    none = "There is no channel yet. Add one with: headrace alerts add NAME URL"
    _show_list(("Channel", "Through", "Alerts"), rows, none)


def show_alerts(limit: int) -> None:
    def fate(notice: Notice) -> str:
        if notice.due_at:
            return "retrying" if notice.error else "sending"
        return "not sent" if notice.error else "sent"

    rows = [
        (local_time(n.at), fate(n), n.channel.name, n.title, (n.error or n.cause).split("\n")[0])
        for n in Notice.objects.select_related("channel").order_by("-id")[:limit]
    ]
    none = "There has been no alert in 30 days."
    _show_list(("When", "Status", "To", "Alert", "Detail"), rows, none)


def add_source(service: str) -> None:
    say(f"Adding {service}…")
    added = added_sources.add(Actor.shell(), added_sources.located(service))
    show("  ".join(filter(None, (added.service, added.version, added.summary))))


def show_sources() -> None:
    rows = [(each.service, each.version, each.summary) for each in added_sources.listed()]
    _show_list(("Source", "Version", "About"), rows, "None has been added.")
    built_in = ", ".join(sorted(registry.installed("source").names))
    say(f"These need no adding: {built_in}.")


def remove_source(service: str) -> None:
    added_sources.remove(Actor.shell(), added_sources.located(service))


def invite(email: str, role: str | None) -> None:
    try:
        user = accounts.user_with(email)
    except NotFound:
        user, path = accounts.add_user(Actor.shell(), email, role=role or "editor")
    else:
        if role:
            accounts.change_user(Actor.shell(), user, role=role)
        path = accounts.invite_again(Actor.shell(), user)
    where = "" if settings.PUBLIC_URL else " Put the server's address before it."
    say(f"With this link, {user.email} ({user.role}) sets a password. It works once.{where}")
    show(settings.PUBLIC_URL + path)


def show_people() -> None:
    def standing(user: User) -> str:
        return "switched off" if not user.is_active else "" if user.password else "invited"

    rows = [(user.email, user.role, standing(user)) for user in User.objects.all()]
    none = "There is nobody yet. Invite someone with: headrace people invite EMAIL"
    _show_list(("Email", "Role", ""), rows, none)


def set_active(email: str, active: bool) -> None:
    accounts.change_user(Actor.shell(), user := accounts.user_with(email), is_active=active)
    say(f"{user.email} may sign in." if active else f"{user.email} is switched off.")


def remove_person(email: str) -> None:
    accounts.remove_user(Actor.shell(), accounts.user_with(email))


def create_key(label: str, role: str, *, as_json: bool) -> None:
    key, secret = accounts.create_key(Actor.shell(), label, role)
    click.echo(json.dumps({"key": key.key, "secret": secret}, indent=None if as_json else 2))


def show_keys() -> None:
    in_use = ApiKey.objects.filter(revoked_at=None)
    rows = [(key.key, key.label, key.role, local_time(key.created_at)) for key in in_use]
    none = "No key is in use. Make one with: headrace apikey create LABEL"
    _show_list(("Key", "Label", "Role", "Made"), rows, none)


def show_audit(limit: int) -> None:
    rows = [
        (local_time(e.at), e.actor, f"{e.action} {e.subject}", e.detail.replace("\n", "; "))
        for e in AuditEvent.objects.all()[:limit]
    ]
    _show_list(("When", "Who", "What", "Detail"), rows, "Nothing has been changed yet.")


def _show_list(headings: Sequence[str], rows: Sequence[Sequence[str]], if_none: str) -> None:
    if rows:
        show_table(headings, rows)
    else:
        say(if_none)
