"""What every command shares: its home or server, and what becomes of a failure."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

DONE, FAILED, WRONG_CONFIGURATION, INTERRUPTED = 0, 1, 2, 130

FILE = click.Path(dir_okay=False, path_type=Path)
ID = click.IntRange(1, 2**62)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def anywhere(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """The command acts on the home, or on a server. It is given the `place`."""
    for option in (
        click.option(
            "--secret", envvar="HEADRACE_API_SECRET", show_envvar=True, help="Its secret."
        ),
        click.option("--key", envvar="HEADRACE_API_KEY", show_envvar=True, help="An API key."),
        click.option("--url", help="Act on the server at this address."),
    ):
        command = option(command)
    return command


class _Command(click.Command):
    """Opens the home or the server first, and turns a failure into a message and an exit code."""

    def invoke(self, ctx: click.Context) -> Any:
        from django.db import Error as DatabaseError

        from headrace.cli.terminal import say
        from headrace.contract import HeadraceError, Misconfigured

        try:
            self._open(ctx.params)
            ctx.exit(super().invoke(ctx) or DONE)
        except (HeadraceError, OSError) as error:
            say(HeadraceError.of(error).explain(()), "red")
            ctx.exit(WRONG_CONFIGURATION if isinstance(error, Misconfigured) else FAILED)
        except DatabaseError as error:
            say(f"The control database cannot be used: {error}".strip(), "red")
            ctx.exit(FAILED)
        except KeyboardInterrupt:
            say("Stopped.")
            sys.stdout.flush()
            os._exit(INTERRUPTED)  # a reader may be waiting on its source

    def _open(self, params: dict[str, Any]) -> None:
        from headrace.cli.terminal import say
        from headrace.control.home import start

        takes_a_place = "url" in params
        url = params.pop("url", None)
        key, secret = (
            params.pop(name, None) or os.environ.get(f"HEADRACE_API_{name.upper()}")
            for name in ("key", "secret")
        )
        if url:
            from headrace.cli.remote import Remote

            if not (key and secret):
                raise click.UsageError("--url needs --key and --secret, or their variables.")
            params["place"] = Remote(url, key, secret)
            return
        start(say)
        if takes_a_place:
            from headrace.cli.local import Local

            params["place"] = Local()


class Group(click.Group):
    command_class = _Command
    group_class = type
