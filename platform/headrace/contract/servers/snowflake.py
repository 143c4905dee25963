"""Reaching a Snowflake account: host, login, and what its errors mean."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from headrace.contract.errors import FixData, FixSettings, HeadraceError, Misconfigured, TryAgain
from headrace.contract.servers.network import resolve
from headrace.contract.settings import Settings, Shown

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

STATEMENT_SECONDS = 3_600
_DOMAIN = ".snowflakecomputing.com"
_NONE = SecretStr("")

# Whatever the account and the user have been set to.
_SESSION = {
    "AUTOCOMMIT": True,
    "TIMEZONE": "UTC",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF6",
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "STRICT_JSON_OUTPUT": False,
    "JSON_INDENT": 0,
    "ROWS_PER_RESULTSET": 0,
    "ERROR_ON_NONDETERMINISTIC_MERGE": True,
    "ABORT_DETACHED_QUERY": True,  # or a killed worker's statement would keep its locks
    "TRANSACTION_ABORT_ON_ERROR": False,
    "LOCK_TIMEOUT": 600,
    "QUERY_TAG": "headrace",
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False,
} | dict.fromkeys(("DATE_INPUT_FORMAT", "TIME_INPUT_FORMAT", "TIMESTAMP_INPUT_FORMAT"), "AUTO")


class SnowflakeAccount(Settings):
    address_fields = ("account", "host", "port")

    account: str = Field(
        min_length=1,
        description="Its identifier, or the address that ends in `snowflakecomputing.com`.",
        examples=["myorg-myaccount"],
    )
    database: str = Field(min_length=1, description="The database.", examples=["HEADRACE"])
    warehouse: str = Field(
        "", description="What runs the loads. By default, the user's.", examples=["HEADRACE"]
    )
    role: str = Field("", description="By default, the user's.", examples=["HEADRACE"])
    user: str = Field(min_length=1, description="The user to log in as.", examples=["HEADRACE"])
    auth: Literal["key_pair", "password", "token"] = Field(
        "key_pair", title="Log in with", description="A token is a programmatic access token."
    )
    password: Annotated[SecretStr, Shown(only_if=("auth", "password"))] = Field(
        _NONE, validate_default=True, description="The user's password."
    )
    token: Annotated[SecretStr, Shown(only_if=("auth", "token"))] = Field(
        _NONE, validate_default=True, description="The token's secret."
    )
    passphrase: Annotated[SecretStr, Shown(only_if=("auth", "key_pair"), folded=True)] = Field(
        _NONE, description="If the private key is encrypted."
    )
    private_key: Annotated[
        SecretStr,
        Shown(only_if=("auth", "key_pair"), multiline=True, generate="Generate a key pair"),
    ] = Field(_NONE, validate_default=True, description="An RSA key, as PEM text.")
    host: Annotated[str, Shown(folded=True)] = Field(
        "", pattern=r"^[\w.:-]*$", description="If it is not the one that `account` gives."
    )
    port: Annotated[int, Shown(folded=True)] = Field(443, ge=1, le=65535, description="Its port.")

    @model_validator(mode="before")
    @classmethod
    def _by_the_one_secret_given(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.keys() & {"auth", "private_key"}:
            for way in ("password", "token"):
                if way in given:
                    return given | {"auth": way}
        return given

    @field_validator("account")
    @classmethod
    def _an_identifier(cls, account: str) -> str:
        named = re.sub(r"^https://app\.snowflake\.com/(\w+)/(\w+).*", r"\1-\2", account.strip())
        named = named.removeprefix("https://").partition("/")[0].removesuffix(_DOMAIN)
        if not re.fullmatch(r"[\w.-]+", named):
            raise ValueError("Give the account's identifier, such as myorg-myaccount")
        return named

    @field_validator("password", "token", "private_key")
    @classmethod
    def _given_if_chosen(cls, secret: SecretStr, info: ValidationInfo) -> SecretStr:
        way = "key_pair" if info.field_name == "private_key" else info.field_name
        if info.data.get("auth") == way:
            if not secret.get_secret_value():
                raise ValueError("This is required, or another way to log in")
            if way == "key_pair":
                _private_key(secret.get_secret_value(), info.data["passphrase"].get_secret_value())
        return secret

    @classmethod
    def generate(cls, setting: str) -> str:
        pem = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        return key.private_bytes(*pem, serialization.NoEncryption()).decode()

    @classmethod
    def guide_facts(cls, typed: Mapping[str, str]) -> dict[str, str]:
        names = ("database", "warehouse", "role", "user")
        facts = {
            f"{name}_name": identifier(typed.get(name, "").strip() or "HEADRACE") for name in names
        }
        facts["public_key"] = "THE-PUBLIC-KEY"
        with suppress(ValueError):
            public = _private_key(
                typed.get("private_key", ""), typed.get("passphrase", "")
            ).public_key()
            der = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
            facts["public_key"] = base64.b64encode(public.public_bytes(*der)).decode()
        return facts

    @classmethod
    def from_fivetran(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        ours = dict(config)
        if "default_virtual_warehouse" in ours:
            ours["warehouse"] = ours["default_virtual_warehouse"]
        if "account" not in ours and str(ours.get("host")).endswith(_DOMAIN):
            ours["account"] = ours.pop("host")
        if isinstance(ours.get("auth"), str):
            ours["auth"] = ours["auth"].lower()
        return ours

    def account_checks(self) -> dict[str, Callable[[], object]]:
        """Steps for `checked`."""
        return {
            "Reach the host": self.reach,
            "Log in": lambda: self.connect().close(),
            "Use the warehouse": lambda: self.use("WAREHOUSE", self.warehouse),
            "Use the database": lambda: self.use("DATABASE", self.database),
        }

    def reach(self) -> None:
        import httpx

        host, protocol = self._endpoint()
        try:
            httpx.head(httpx.URL(scheme=protocol, host=host, port=self.port), timeout=15)
        except httpx.HTTPError as error:
            raise TryAgain(
                f"Could not reach Snowflake at {host}:{self.port}.",
                "Check `account` or `host`, and that this machine may connect there.",
                detail=str(error),
            ) from None

    def connect(self) -> "SnowflakeConnection":
        import snowflake.connector  # only now: it is large, and every process imports this module

        host, protocol = self._endpoint()
        try:
            return snowflake.connector.connect(
                account=self.account.partition(".")[0],
                host=host,
                port=self.port,
                protocol=protocol,
                user=self.user,
                **{name: getattr(self, name) or None for name in ("database", "warehouse", "role")},
                **self._login(),
                application="Headrace",
                session_parameters=dict(_SESSION),
                login_timeout=30,
                network_timeout=120,
                platform_detection_timeout_seconds=0.0,  # or it asks metadata addresses
                log_imported_packages_in_telemetry=False,
            )
        except snowflake.connector.Error as error:
            raise self._refusal(str(error)) from None

    def use(self, kind: str, name: str) -> None:
        """Of a warehouse or a database."""
        with closing(self.connect()) as opened, translated_errors():
            cursor = opened.cursor()
            if not name:
                cursor.execute("SELECT CURRENT_WAREHOUSE()")
                if cursor.fetchall() == [(None,)]:
                    raise Misconfigured(
                        f"`{self.user}` has no default warehouse.", "Set `warehouse`."
                    )
                return
            try:
                with translated_errors():
                    cursor.execute(f"USE {kind} {identifier(name)}")
            except (FixData, FixSettings):
                raise self.lacks(f"USAGE ON {kind} {identifier(name)}") from None

    def lacks(self, privilege: str) -> FixSettings:
        role = identifier(self.role) if self.role else "<the user's default role>"
        return FixSettings(
            f"The role lacks {privilege}, or there is no such thing.",
            f"Run: GRANT {privilege} TO ROLE {role};",
        )

    def _endpoint(self) -> tuple[str, str]:
        host = self.host or self.account.replace("_", "-") + _DOMAIN
        return host, "http" if all(address.is_loopback for address in resolve(host)) else "https"

    def _login(self) -> dict[str, object]:
        if self.auth == "password":
            return {"password": self.password.get_secret_value()}
        if self.auth == "token":
            return {
                "authenticator": "PROGRAMMATIC_ACCESS_TOKEN",
                "token": self.token.get_secret_value(),
            }
        key = _private_key(self.private_key.get_secret_value(), self.passphrase.get_secret_value())
        return {"authenticator": "SNOWFLAKE_JWT", "private_key": key}

    def _refusal(self, said: str) -> HeadraceError:
        """The connector gives every refused login the same number, so this goes by the text."""
        for pattern, cause, cure in (
            (
                "JWT token is invalid",
                "the key",
                "Give the user its public key, as the guide shows.",
            ),
            ("Incorrect username", "the password", "Check `user` and `password`."),
            ("access token", "the token", "Check `user` and `token`, and that it has not run out."),
            ("Role '", "the role", "Check `role`, and that it is granted to the user."),
            ("not allowed to access", "this machine", "Allow its address in the network policy."),
            ("locked|disabled|MFA|Multi-factor", "the user", "Use a service user with a key pair."),
            (r"\b40[34]\b", "the account", "Check `account`."),
        ):
            if re.search(pattern, said):
                return FixSettings(f"Snowflake refused {cause}.", cure, detail=said)
        return TryAgain("Could not log in to Snowflake.", "Check `account`.", detail=said)


def identifier(name: str) -> str:
    """As Snowflake would read it: in upper case unless it is in quotes, or needs them."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_$]*", name):
        name = name.upper()
    elif len(name) > 2 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"')
    return '"{}"'.format(name.replace('"', '""'))


def literal(text: str) -> str:
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "''"))


@contextmanager
def translated_errors() -> Iterator[None]:
    from snowflake.connector import errors

    try:
        yield
    except errors.Error as error:
        state, said = str(error.sqlstate), str(error.raw_msg)
        if state == "57P03":
            raise FixSettings(
                "Snowflake has no warehouse that can run this.",
                "Check `warehouse`, that it resumes by itself, and its resource monitor.",
                detail=said,
            ) from None
        if state in ("42501", "42S02", "02000"):
            raise FixSettings(
                "Snowflake refused.", "Check the role's grants.", detail=said
            ) from None
        if isinstance(error, errors.ProgrammingError) and not state.startswith(("08", "40", "57")):
            raise FixData(f"Snowflake failed with error {error.errno}.", detail=said) from None
        raise TryAgain(
            "Snowflake broke off.", "The next sync takes up from here.", detail=said
        ) from None


@lru_cache(maxsize=32)  # checking a key takes 50 ms, and settings are read at every edit
def _private_key(text: str, passphrase: str) -> rsa.RSAPrivateKey:
    """With or without its first and last lines, and however its line ends were lost."""
    body = re.sub(r"-----[A-Z ]+-----|\\n|\s", "", text)
    try:
        key = serialization.load_der_private_key(
            base64.b64decode(body), passphrase.encode() or None
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("This is not a private key, or its `passphrase` is wrong") from None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("This is not an RSA key")
    return key
