"""The settings of a files connection, and of each of its tables."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from headrace.contract import LocalPath, Settings, Shown
from headrace.contract.servers import bucket, ssh
from headrace_connectors.files.globs import glob_matches
from headrace_connectors.files.logins import Logins
from headrace_connectors.files.notation.dates import as_strptime
from headrace_connectors.files.places import Place, split_at_glob
from headrace_connectors.files.places.local import LocalPlace
from headrace_connectors.files.places.web import WebPlace
from headrace_connectors.web.settings import (
    NO_SECRET,
    QUERY,
    WebSettings,
    require_web_url,
    with_query_apart,
)

_UPLOADS = (
    *(".csv", ".tsv", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson", ".xml", ".parquet", ".avro"),
    *(".zip", ".gz", ".zst", ".bz2"),
)
_OF_SOME_FORMATS = Shown(folded=True)
_local_path = TypeAdapter(LocalPath)


def _one_character(delimiter: str) -> str:
    if not re.fullmatch(r'(?a)[^"\r\n\x80-\U0010ffff]|\\t', delimiter):
        raise ValueError(r"Give one ASCII character, or \t for a tab")
    return delimiter


def require_a_glob(pattern: str) -> str:
    try:
        glob_matches(pattern, "\0")
    except re.error:
        raise ValueError("A range in square brackets is the wrong way round") from None
    return pattern


Format = Literal["csv", "json", "jsonl", "xml", "excel", "parquet", "avro", "delta", "hudi"]
FORMATS = Shown(
    labels=("CSV", "JSON", "JSON Lines", "XML", "Excel", "Parquet", "Avro", "Delta Lake", "Hudi")
)
Delimiter = Annotated[str, AfterValidator(_one_character)]
DELIMITER = r"One character, or `\t`. By default a comma, semicolon, tab or bar is found."
ONE_TABLE = "One table for all the files. By default, each file or subfolder is one."
TypeName = Literal[
    "text", "integer", "decimal", "float", "boolean", "date", "timestamp", "timestamptz"
]


class _Url(Settings):
    url: Annotated[Path | str, Shown(upload=_UPLOADS), PlainSerializer(str)] = Field(
        title="Path or URL",
        description="A folder, file or glob: on the server, or at s3://, gs://, az://, sftp:// or "
        "https://.",
        examples=["sftp://user@host/exports"],
    )

    @field_validator("url", mode="plain")
    @classmethod
    def _a_place(cls, url: Any, info: ValidationInfo) -> Path | str:
        if not (isinstance(url, str) and "://" in (url := url.removeprefix("file://"))):
            path = _local_path.validate_python(url, context=info.context)
            if ".." in split_at_glob(path.as_posix())[1].split("/"):  # it would hide where it leads
                raise ValueError("A path cannot have `..` after a wildcard")
            return path
        scheme, _, rest = url.partition("://")
        name = rest.partition("/")[0]
        if scheme in ("http", "https"):
            return require_web_url(url, may_be_plain=False)
        if scheme in ("s3", "gs", "az"):
            bucket.well_formed("bucket", name)
        elif scheme != "sftp":
            raise ValueError(
                "Give a path, an https URL, or one that starts with s3, gs, az or sftp"
            )
        elif not re.fullmatch(r"[^:@]+(@[^:@]+)?@([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?", name):
            raise ValueError("Write sftp://user@host:22/folder, and any password in `password`")
        elif urlsplit(f"//{name}").port == 0:
            raise ValueError("The port cannot be 0")
        return require_a_glob(url)


class FilesSettings(Logins, _Url):
    table: Annotated[str, Shown(folded=True)] = Field("", description=ONE_TABLE)
    query: Annotated[SecretStr, Shown(folded=True, only_if=("url", "https://", "http://"))] = Field(
        NO_SECRET, description=QUERY
    )

    @model_validator(mode="before")
    @classmethod
    def _query_apart(cls, given: Any) -> Any:
        return with_query_apart(given)

    @classmethod
    def guide_facts(cls, typed: Mapping[str, str]) -> Mapping[str, str]:
        return {"public_key": ssh.public_key(typed.get("private_key"), typed.get("password"))}

    def address(self) -> list[object]:
        scheme, _, rest = str(self.url).partition("://")
        server = rest.partition("/")[0] * (scheme in ("sftp", "http", "https"))
        return [scheme * bool(rest), server, self.endpoint, self.account_name, self.host_key]

    def place(self) -> Place:
        if isinstance(self.url, Path):
            return LocalPlace(self.url)
        if self.url.startswith("http"):
            return WebPlace(WebSettings(url=self.url, query=self.query))
        return self.at(self.url)


class FileOptions(Settings):
    pattern: Annotated[str, AfterValidator(require_a_glob)] | None = Field(
        None,
        description="The table's files, as a glob from the source's folder; `**` crosses folders. "
        "By default, the file or subfolder of the table's name.",
    )
    format: Annotated[Format | None, FORMATS] = Field(
        None, description="By default the file's extension says."
    )
    follow_removals: bool = Field(
        False, description="Mark a file's rows deleted when the file disappears."
    )
    delimiter: Annotated[Delimiter | None, _OF_SOME_FORMATS] = Field(None, description=DELIMITER)
    quoted: Annotated[bool, _OF_SOME_FORMATS] = Field(
        True, description="False if a double quote is just another character."
    )
    charset: Annotated[str | None, _OF_SOME_FORMATS] = Field(
        None, description="Such as `cp1250`. By default, Unicode and Western text are recognised."
    )
    header_row: Annotated[int | None, _OF_SOME_FORMATS] = Field(
        None, ge=0, description="The line that names the columns, or 0 if none does."
    )
    first_row: Annotated[int | None, _OF_SOME_FORMATS] = Field(
        None, ge=1, description="The line on which the rows begin, if not just below the header."
    )
    footer_rows: Annotated[int | None, _OF_SOME_FORMATS] = Field(
        None, ge=0, le=100, description="How many rows at the end to leave out, such as a total."
    )
    date_format: Annotated[str | None, _OF_SOME_FORMATS] = Field(
        None, description="Where it cannot be told: `DD/MM/YYYY`, or as for `strptime`."
    )
    decimal: Annotated[
        Literal[".", ","] | None, Shown(folded=True, labels=("1,234.5", "1.234,5"))
    ] = Field(None, description="The mark before a fraction, where it cannot be told.")
    types: Annotated[dict[str, TypeName], _OF_SOME_FORMATS] = Field(
        {}, description="By column, a type in place of the one that is found: `zip: text`."
    )
    sheet: Annotated[str | None, _OF_SOME_FORMATS] = Field(
        None, description="Of a workbook. By default the first."
    )
    records: Annotated[str | None, _OF_SOME_FORMATS] = Field(
        None,
        description="In JSON or XML, the path to the rows, as in `data.items`; `.` for the whole.",
    )

    @field_validator("charset")
    @classmethod
    def _known(cls, charset: str | None) -> str | None:
        try:
            "".encode(charset or "utf-8")
            return charset and codecs.lookup(charset).name
        except LookupError:
            raise ValueError("No encoding has this name") from None

    @field_validator("date_format")
    @classmethod
    def _a_date_format(cls, written: str | None) -> str | None:
        if written:
            as_strptime(written)
        return written
