"""A form made from a `Settings` class. It only carries text: the class does the validating."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from django import forms
from django.http import QueryDict
from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from headrace.contract import Shown
from headrace.control import uploads
from headrace.control.errands import Reply

Typed = str | bool | list[str]
"""What a control holds."""


class BoundSetting(forms.BoundField):
    form: "SettingsForm"

    @property
    def is_saved(self) -> bool:
        """Whether it is a stored secret that nobody is typing over."""
        return self.name in self.form.saved_secrets and not self.data

    @property
    def key(self) -> str:
        """As messages name it, unless its label says the same."""
        return "" if str(self.label).casefold() == _in_words(self.name).casefold() else self.name

    @property
    def filled_in(self) -> str | None:
        return self.form.filled_in.get(self.name)

    @property
    def look_up(self) -> str:
        """The label of its button, unless an earlier setting has that button."""
        labels = {each.shown.look_up: key for key, each in reversed(self.form.settings.items())}
        return next((label for label, key in labels.items() if key == self.name), "")

    @property
    def found(self) -> Reply | None:
        return self.form.looking_up.get(self.name)

    @property
    def only_if(self) -> tuple[str, str, bool] | None:
        """The control that it depends on, the values that show it, and whether it has one now."""
        name, *values = self.form.settings[self.name].shown.only_if or [""]
        if name not in self.form.settings:
            return None
        other: Any = self.form[name]
        has_one = re.sub("(?s)(?<=://).*", "", other.value() or "") in values
        shown = has_one and (other.only_if or [True])[-1]
        return other.html_name, " ".join(values), shown or bool(self.errors)

    @property
    def is_removed(self) -> bool:
        return f"{self.html_name}-remove" in self.form.data


class Setting(forms.Field):
    def __init__(self, name: str, info: FieldInfo) -> None:
        self.shown = next((each for each in info.metadata if isinstance(each, Shown)), Shown())
        self.type = _bare(info.annotation)
        self.kind = "path" if self.shown.upload else _kind(self.type)
        self.needed = info.is_required()
        default = None if self.needed else info.get_default(call_default_factory=True)
        self.default = None if self.kind == "secret" else to_jsonable_python(default)
        self.example = str(info.examples[0]) if info.examples else ""
        super().__init__(
            required=False,
            label=info.title or _in_words(name),
            help_text=info.description or "",
            widget=self._widget(),
        )
        if self.needed:
            self.widget.attrs["aria-required"] = "true"

    def get_bound_field(self, form: forms.BaseForm, field_name: str) -> forms.BoundField:
        return BoundSetting(form, self, field_name)

    def offer(self, choices: Iterable[str], blank: str = "") -> None:
        pairs = [(choice, choice) for choice in choices]
        self.widget = forms.Select(choices=[("", blank), *pairs] if blank else pairs)

    def typed(self, value: Any) -> Typed:
        """A stored value, or for None the default, as its control holds it."""
        value = self.default if value is None else value
        match self.kind:
            case "flag":
                return bool(value)
            case "list" if self.shown.look_up:
                return list(map(str, value or ()))
            case "list":
                return "\n".join(map(str, value or ()))
            case "yaml" if value:
                return yaml.safe_dump(value, allow_unicode=True, sort_keys=False).strip()
            case "yaml":
                return ""
        return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float))

    def to_python(self, value: Any) -> Any:
        """As a file would give it. None stands for the default."""
        if isinstance(value, str):
            value = value.replace("\r\n", "\n")
            # A secret may end in a space, and a delimiter may be one.
            value = value if self.kind == "secret" or len(value) == 1 else value.strip()
        if value in (None, "", []) or value == self.typed(None):
            return None
        if self.kind == "list" and isinstance(value, str):
            return [line.strip() for line in value.splitlines() if line.strip()]
        if self.kind == "yaml":
            try:
                return yaml.load(value, yaml.BaseLoader)  # text only: the class gives the types
            except (yaml.YAMLError, RecursionError):
                raise forms.ValidationError(
                    "Write this as YAML: `name: value` on each line."
                ) from None
        return value

    def _widget(self) -> forms.Widget:
        attrs = {"placeholder": self.example, "spellcheck": "false", "autocomplete": "off"}
        if self.kind == "flag":
            return forms.CheckboxInput()
        if self.shown.look_up:
            return forms.MultipleHiddenInput() if self.kind == "list" else forms.HiddenInput()
        if self.kind == "choice":
            blank = [("", "Not set")] * (self.default is None)
            values = get_args(self.type)
            choices = list(zip(values, self.shown.labels or map(_in_words, values), strict=True))
            return forms.Select(choices=blank + choices)
        if self.shown.multiline or self.kind in ("list", "yaml"):
            return forms.Textarea(attrs | {"rows": "4"})
        return forms.TextInput(attrs)


class SettingsForm(forms.Form):
    def __init__(
        self,
        model: type[BaseModel],
        data: QueryDict | None,
        stored: Mapping[str, Any],
        *,
        saved_secrets: Collection[str] = (),
        only: Collection[str] | None = None,
        prefix: str | None = None,
    ) -> None:
        super().__init__(data, prefix=prefix)
        self._runs_code = getattr(model, "runs_code", False)
        self.saved_secrets, self._stored = set(saved_secrets), stored
        self.filled_in: dict[str, str] = {}
        """Secrets that were just pasted or generated, which alone are ever sent to the browser."""
        self.looking_up: dict[str, Reply] = {}
        self.settings = {
            key: Setting(key, info)
            for name, info in model.model_fields.items()
            for key in [info.alias or name]
            if only is None or key in only
        }
        self.fields.update(self.settings)
        self.initial = {key: each.typed(stored.get(key)) for key, each in self.settings.items()}

    def changes(self) -> dict[str, Any]:
        """Only what differs from `initial`, so that saving changes nothing unasked."""
        changes = {}
        for key, setting in self.settings.items():
            value = self.cleaned_data.get(key)
            if setting.kind == "secret":
                if value or f"{self.add_prefix(key)}-remove" in self.data:
                    changes[key] = value
            elif key in self.cleaned_data and value != setting.to_python(self.initial[key]):
                changes[key] = value
        return changes

    @property
    def usual(self) -> list[forms.BoundField]:
        return [field for field in self if not is_folded(field)]

    @property
    def folded(self) -> list[forms.BoundField]:
        return [field for field in self if is_folded(field)]

    def unfolds(self) -> bool:
        """A folded setting that is in use, or at fault, must be seen."""
        return any(
            field.errors or field.value() != self.settings[field.name].typed(None)
            for field in self.folded
            if self.settings[field.name].kind != "secret"
        )

    def needs_an_admin(self) -> bool:
        """Whether it runs a program, or needs or has a path that only an admin may set."""
        return self._runs_code or any(
            "://" not in path and not uploads.holds(Path(path))
            if (path := self._stored.get(key))
            else setting.needed and not setting.shown.upload
            for key, setting in self.settings.items()
            if setting.kind == "path"
        )


def _in_words(name: str) -> str:
    return str(name).replace("_", " ").capitalize()


def is_folded(field: forms.BoundField) -> bool:
    return isinstance(field.field, Setting) and field.field.shown.folded


def _bare(annotation: Any) -> Any:
    """Without `| None` and `Annotated`."""
    inner = [each for each in get_args(annotation) if each is not NoneType]
    optional = get_origin(annotation) in (Union, UnionType) and len(inner) == 1
    return _bare(inner[0]) if optional or get_origin(annotation) is Annotated else annotation


def _kind(type_: Any) -> str:
    if get_origin(type_) is Literal:
        return "choice"
    if get_origin(type_) in (tuple, list) and _bare(get_args(type_)[0]) is str:
        return "list"
    kinds = {SecretStr: "secret", bool: "flag", Path: "path"}
    return kinds.get(type_, "text" if type_ in (str, int, float) else "yaml")
