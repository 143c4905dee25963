"""What is asked of sources and destinations alike."""

from collections.abc import Iterable

from headrace.contract import Check, Settings

AWKWARD_TEXT = ["", " ", r"\N", "NULL", "a\r\nb", 'say "hi"', "it's; --", "%s ?", r"\.", "🦆 é 名"]


def assert_described(settings: type[Settings]) -> None:
    assert [name for name, info in settings.model_fields.items() if not info.description] == []


def assert_all_pass(checks: Iterable[Check]) -> None:
    errors = [check.error for check in checks]
    assert errors
    assert not any(errors), errors


def assert_fails_helpfully(checks: Iterable[Check], settings: Settings) -> None:
    [error] = [check.error for check in checks if check.error]
    assert error.cause
    assert error.cure
    assert not any(secret in str(error) for secret in settings.secrets().values())
