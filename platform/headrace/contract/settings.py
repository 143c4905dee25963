"""The one declaration of a service's settings."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr, ValidationInfo


class Settings(BaseModel):
    """Describe every field. Those typed `SecretStr` are stored encrypted and never shown."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    def secrets(self) -> dict[str, str]:
        return {
            name: value.get_secret_value()
            for name, value in self
            if isinstance(value, SecretStr) and name in self.model_fields_set
        }

    def public(self) -> dict[str, Any]:
        """The settings that were given, but for the secrets."""
        return self.model_dump(mode="json", exclude_unset=True, exclude=set(self.secrets()))


def _from_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / os.path.expanduser(path)  # noqa: PTH111  (pathlib raises for an unknown user)


LocalPath = Annotated[Path, AfterValidator(_from_the_file)]
"""A path on this machine. A relative one starts at the configuration file."""
