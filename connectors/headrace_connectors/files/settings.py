"""The settings of a files connection, and of each of its tables."""

import codecs
from typing import Literal

from pydantic import Field, field_validator

from headrace.contract import LocalPath, Settings


class FilesSettings(Settings):
    url: LocalPath = Field(description="A local folder, file or glob.")

    @field_validator("url", mode="before")
    @classmethod
    def _local(cls, url: object) -> object:
        if isinstance(url, str) and "://" in (url := url.removeprefix("file://")):
            raise ValueError("Only local paths can be read")
        return url


class FileOptions(Settings):
    pattern: str | None = Field(
        None,
        description="The table's files, as a glob from `url`; `**` crosses folders. By default, "
        "the file or subfolder of the table's name.",
    )
    format: Literal["csv", "parquet"] | None = Field(
        None, description="By default the file's extension says."
    )
    delimiter: str | None = Field(
        None,
        pattern=r"^([\t -!#-~]|\\t)$",
        description=r"One character, or `\t`. By default a comma, semicolon, tab or bar is found.",
    )
    charset: str = Field("utf-8", description="The encoding of CSV files, such as `cp1252`.")
    header_row: int | None = Field(
        None, ge=1, description="The line that names the columns. By default the first."
    )

    @field_validator("charset")
    @classmethod
    def _known(cls, charset: str) -> str:
        try:
            return codecs.lookup(charset).name
        except LookupError:
            raise ValueError("No encoding has this name") from None
