"""Reads a YAML or JSON configuration, remembering the line of every key."""

import os
import re
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import yaml

from headrace.contract import Misconfigured, did_you_mean
from headrace.control.config import Configuration
from headrace.control.mistakes import Mistakes, Place
from headrace.control.parsing import Parser

MAX_BYTES = 10 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 20

_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}")
_YAML = "tag:yaml.org,2002:"


class ConfigFile:
    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self._path, self._content = path, content
        self._folder = path.absolute().parent
        self._lines: dict[Place, int] = {}
        self._variables: dict[Place, str] = {}
        self._values = 0
        self.mistakes = Mistakes(str(path), self._lines)

    @classmethod
    def of_text(cls, text: str) -> "ConfigFile":
        is_json = text.lstrip().startswith("{")
        return cls(Path(f"configuration.{'json' if is_json else 'yaml'}"), text.encode())

    def read(self, meet: Callable[[str], None]) -> Configuration:
        """`${VARIABLES}` come from this process's environment, and paths start at the file."""
        root = self._compose()
        if root is None:
            raise Misconfigured(f"{self._path} is empty.")
        data = self._plain(root, ())
        self.mistakes.raise_any()
        return Parser(self.mistakes, self._folder, self._variables, meet).configuration(data)

    def _compose(self) -> yaml.Node | None:
        try:
            with self._path.open("rb") if self._content is None else BytesIO(self._content) as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise Misconfigured(f"{self._path}: {error.strerror}.") from None
        if len(content) > MAX_BYTES:
            raise Misconfigured(f"{self._path} is over {MAX_BYTES >> 20} MB.")
        if self._path.suffix.lower() == ".json":
            content = content.replace(b"\t", b" ")  # all that keeps JSON from being YAML
        try:
            root: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            # The library's own message shows the line, which may hold a password.
            problem = re.sub(r" (?!'\\?.')['\"].*", "", error.problem or "")
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise Misconfigured(
                f"{self._path}, line {line}: this is not valid YAML ({problem}).",
                "Indent with plain spaces, not tabs or non-breaking ones, and quote values with "
                'punctuation, such as "*" or "${NAME}".',
            ) from None
        except yaml.YAMLError:
            raise Misconfigured(f"{self._path} is not UTF-8 text.", "Save it as UTF-8.") from None
        except (ValueError, OverflowError):
            raise Misconfigured(
                f"{self._path} has a backslash escape that is no character."
            ) from None
        except RecursionError:
            raise self._too_much() from None
        return root

    def _plain(self, node: yaml.Node, place: Place) -> Any:
        """Scalars stay text until a setting's type says otherwise: `0123` may be a password."""
        self._values += 1
        if self._values > MAX_VALUES or len(place) > MAX_DEPTH:
            raise self._too_much()
        self._lines.setdefault(place, node.start_mark.line + 1)
        if not node.tag.startswith(_YAML):
            self.mistakes.add(place, "Quote a value that starts with `!`.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, (*place, n)) for n, item in enumerate(node.value)]
        return None if node.tag == f"{_YAML}null" else self._expand(_text(node), place)

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == f"{_YAML}merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    inherited = self._plain(source, (*place, "<<"))
                    merged = (inherited if isinstance(inherited, dict) else {}) | merged
            elif not isinstance(key, yaml.ScalarNode):
                self.mistakes.add(place, "A key here is not plain text.")
            else:
                at = (*place, name := _text(key))
                self._lines[at] = key.start_mark.line + 1
                if name in own:
                    self.mistakes.add(at, "This key is given twice.")
                own[name] = self._plain(value, at)
        return merged | own

    def _expand(self, text: str, place: Place) -> str:
        def value(found: re.Match[str]) -> str:
            if not (name := found[1]):
                return "${"
            if found[0] == text:
                self._variables[place] = name
            return self._value_of(name, place)

        return _VARIABLE.sub(value, text)

    def _value_of(self, variable: str, place: Place) -> str:
        if variable not in os.environ:
            hint = did_you_mean(variable, os.environ)
            self.mistakes.add(place, f"The environment variable {variable} is not set.{hint}")
        return os.environ.get(variable, "")

    def _too_much(self) -> Misconfigured:
        return Misconfigured(
            f"{self._path} has over {MAX_VALUES:,} values, or is nested over {MAX_DEPTH} deep."
        )


def _text(node: yaml.Node) -> str:
    """JSON spells a character beyond the basic plane as two halves, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
