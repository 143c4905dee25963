"""A configuration file that was sent to the server, without its folder or its environment."""

from collections.abc import Callable
from pathlib import Path

from headrace.contract import Misconfigured
from headrace.control.change import flat
from headrace.control.config import Configuration
from headrace.control.config_file import ConfigFile
from headrace.control.mistakes import Invalid, Mistakes, Place

_NO_FOLDER = "/dev/null/no-folder"
"""Only a service knows which of its settings are paths. The relative ones come out under this."""
_RELATIVE = "This path is relative."
_CURE = (
    "The server reads no variables, and has no folder for paths to start at. Write each value "
    "itself, and each path in full as it is on the server. Or leave the file as it is, and apply "
    "it with `headrace apply`."
)


class SentFile(ConfigFile):
    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(Path(name), content)
        self._folder = Path(_NO_FOLDER)
        self._lacking = Mistakes(name, self._lines)

    def read(self, meet: Callable[[str], None]) -> Configuration:
        def met(service: str) -> None:
            if _NO_FOLDER in service:
                raise Misconfigured(f"{_RELATIVE} Write it in full, as it is on the server.")
            meet(service)

        try:
            wanted = super().read(met)
        except Invalid:
            self._refuse_what_is_lacking()  # a variable is no number, but that is not the news
            raise
        for section, entries in wanted.in_full().items():
            for name, entry in entries.items():
                for key, value in flat(entry).items():
                    place = (section, name, *key)
                    if _NO_FOLDER in str(value) and place not in self._lacking.places:
                        self._lacking.add(place, _RELATIVE)
        self._refuse_what_is_lacking()
        return wanted

    def _value_of(self, variable: str, place: Place) -> str:
        written = f"${{{variable}}}"
        self._lacking.add(place, f"`{written}` is a variable.")
        return written

    def _refuse_what_is_lacking(self) -> None:
        try:
            self._lacking.raise_any()
        except Invalid as places:
            raise Misconfigured(f"{places}\n{_CURE}") from None
