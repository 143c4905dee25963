"""The commands for Headrace's own state: added sources, backups, keys, alerts and people."""

from pathlib import Path

import click

from headrace.cli.command import FILE, Group, json_option

administration = Group()
_ROLE = click.Choice(["admin", "editor", "viewer"])
_limit = click.option("--limit", type=click.IntRange(1, 10**6), default=50, show_default=True)


@administration.group()
def source() -> None:
    """Add Singer taps and Python sources to the catalogue."""


@source.command("add")
@click.argument("service")
def add_source(service: str) -> None:
    """Add `singer:PACKAGE` or `module:Class`, or bring it up to date."""
    from headrace.cli import operations

    operations.add_source(service)


@source.command("list")
def list_sources() -> None:
    """Print those that have been added."""
    from headrace.cli import operations

    operations.show_sources()


@source.command("remove")
@click.argument("service")
def remove_source(service: str) -> None:
    """Remove one that no connection uses."""
    from headrace.cli import operations

    operations.remove_source(service)


@administration.command()
@click.argument("file", type=FILE)
@click.option("--no-keys", is_flag=True, help="Leave the secret keys out of it.")
def backup(file: Path, no_keys: bool) -> None:
    """Write Headrace's own state to a file. It may be running."""
    from headrace.cli import operations

    operations.back_up(file, with_keys=not no_keys)


@administration.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Replace Headrace's own state with a backup's. The present one is kept in the home."""
    from headrace.cli import operations

    operations.restore(file)


@administration.group()
def keys() -> None:
    """Change the keys with which secrets are encrypted."""


@keys.command("rotate")
def rotate_keys() -> None:
    """Encrypt everything with a new key. The earlier ones stay, to decrypt with."""
    from headrace.cli import operations

    operations.rotate()


@keys.command("retire")
def retire_keys() -> None:
    """Give up all keys but the newest."""
    from headrace.cli import operations

    operations.retire()


@administration.group()
def alerts() -> None:
    """Choose where alerts go."""


@alerts.command("add")
@click.argument("name")
@click.argument("address", metavar="URL", envvar="HEADRACE_ALERT_URL")
@click.option("--only", "kinds", multiple=True, metavar="KIND", help="Send only these alerts.")
def add_channel(name: str, address: str, kinds: tuple[str, ...]) -> None:
    """Add an Apprise URL, or an https:// address for signed webhooks."""
    from headrace.cli import operations

    operations.add_channel(name, address, kinds)


@alerts.command("list")
def list_channels() -> None:
    """Print the channels."""
    from headrace.cli import operations

    operations.show_channels()


@alerts.command("history")
@_limit
def list_alerts(limit: int) -> None:
    """Print the alerts of the last 30 days, the newest first, and whether each was taken."""
    from headrace.cli import operations

    operations.show_alerts(limit)


@alerts.command("test")
@click.argument("name")
def try_channel(name: str) -> None:
    """Send a test alert."""
    from headrace.cli.terminal import say
    from headrace.control import channels

    channels.send_test(name)
    say("It was sent.")


@alerts.command("remove")
@click.argument("name")
def remove_channel(name: str) -> None:
    """Stop sending alerts there."""
    from headrace.control import channels
    from headrace.control.audit import Actor

    channels.remove(Actor.shell(), name)


@administration.group()
def apikey() -> None:
    """Make and revoke API keys."""


@apikey.command("create")
@click.argument("label")
@click.option("--role", type=_ROLE, default="admin", show_default=True)
@json_option
def create_key(label: str, role: str, as_json: bool) -> None:
    """Print a new key, and its secret this once."""
    from headrace.cli import operations

    operations.create_key(label, role, as_json=as_json)


@apikey.command("list")
def list_keys() -> None:
    """Print the keys that are in use."""
    from headrace.cli import operations

    operations.show_keys()


@apikey.command("revoke")
@click.argument("key_id", metavar="KEY")
def revoke_key(key_id: str) -> None:
    """Stop a key from working."""
    from headrace.control import accounts
    from headrace.control.audit import Actor

    accounts.revoke_key(Actor.shell(), key_id)


@administration.group()
def people() -> None:
    """Choose who may sign in to the dashboard."""


@people.command()
@click.argument("email")
@click.option("--role", type=_ROLE, help="By default editor, or the role that they have.")
def invite(email: str, role: str | None) -> None:
    """Print a link that sets their password, also for one that is forgotten."""
    from headrace.cli import operations

    operations.invite(email, role)


@people.command("list")
def list_people() -> None:
    """Print them, with their roles."""
    from headrace.cli import operations

    operations.show_people()


@people.command()
@click.argument("email")
def disable(email: str) -> None:
    """Keep someone from signing in, by single sign-on too."""
    from headrace.cli import operations

    operations.set_active(email, False)


@people.command()
@click.argument("email")
def enable(email: str) -> None:
    """Let them sign in again."""
    from headrace.cli import operations

    operations.set_active(email, True)


@people.command("remove")
@click.argument("email")
def remove_person(email: str) -> None:
    """Remove someone's account."""
    from headrace.cli import operations

    operations.remove_person(email)


@administration.command()
@_limit
def audit(limit: int) -> None:
    """Print who changed what, the newest first."""
    from headrace.cli import operations

    operations.show_audit(limit)
