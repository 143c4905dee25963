"""Results go to stdout and messages to stderr. Users' text is never markup or a control code."""

import re

from rich.console import Console
from rich.text import Text

results = Console(highlight=False)
messages = Console(highlight=False, stderr=True)


def text(words: str, style: str = "") -> Text:
    words = words.encode(results.encoding, "replace").decode(results.encoding)
    return Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "\ufffd", words), style)


def show(words: str, style: str = "") -> None:
    results.print(text(words, style), soft_wrap=True)


def say(words: str, style: str = "") -> None:
    messages.print(text(words, style), soft_wrap=True)
