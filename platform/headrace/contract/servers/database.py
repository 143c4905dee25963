"""What the settings of database servers share: address, login, TLS, driver options, tunnel."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Annotated, Any, ClassVar, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from headrace.contract.errors import FixSettings, Misconfigured, did_you_mean
from headrace.contract.servers.network import resolve
from headrace.contract.servers.tunnel import Tunnelled
from headrace.contract.settings import Settings, Shown

Tls = Literal["auto", "verify", "pin", "off"]
_FROM_URL = ("host", "port", "database", "user", "password", "tls", "options")
_TLS_VERSIONS = ("TLSv1.2", "TLSv1.3")


class Endpoint(NamedTuple):
    """Connect to this, and check the certificate against `host`."""

    addresses: list[str]
    port: int
    tls: Literal["verify", "pin", "off", "optional"]


class _Login(Settings):
    host: str = Field(
        min_length=1, description="The server's name or address.", examples=["db.example.com"]
    )
    port: int
    database: str = Field(min_length=1, description="The database's name.", examples=["shop"])
    user: str = Field(min_length=1, description="Who to log in as.", examples=["headrace"])
    password: SecretStr = Field(SecretStr(""), description="That user's password.")
    tls: Annotated[Tls, Shown(folded=True)] = Field(
        "auto",
        title="TLS",
        description="`verify` checks the certificate and the host name; `pin` trusts `tls_ca` "
        "under any host name; `off` sends everything in clear. `auto` is `verify`, except for a "
        "loopback host with no `tls_ca`.",
    )
    tls_ca: Annotated[str | None, Shown(folded=True, multiline=True)] = Field(
        None,
        title="TLS CA",
        validate_default=True,
        description="The certificate to trust, as PEM text: the authority's, or the server's own "
        "if it is self-signed. By default the public authorities are trusted.",
    )
    options: Annotated[dict[str, str], Shown(folded=True)] = Field(
        default_factory=dict, description="More parameters for the driver, as a map or `a=1&b=2`."
    )


class DatabaseServer(Tunnelled, _Login):
    """A subclass gives `port` its default."""

    address_fields = (
        *("host", "port", "tls", "tls_ca"),
        *("tunnel_host", "tunnel_port", "tunnel_host_key"),
    )

    url_schemes: ClassVar[str]
    """A pattern."""
    url_tls: ClassVar[Mapping[tuple[str, str], Tls]] = {}
    """What each parameter and value of a URL, in lower case, says about TLS."""
    driver_options: ClassVar[tuple[str, ...]] = ()
    """Those that are allowed. Others could read this machine's files, or change what is read."""
    jdbc_options: ClassVar[Mapping[str, str]] = {}
    """By its JDBC name, each that has one and takes the same values."""

    def server(self) -> list[object]:
        return [self.host, self.port, self.tunnel_host]

    @classmethod
    def from_url(cls, url: str) -> dict[str, str]:
        """Also as JDBC and SQLAlchemy spell it."""
        url, scheme = url.strip().removeprefix("jdbc:"), rf"({cls.url_schemes})(\+\w+)?"
        try:
            parts = urlsplit(url)
            port = parts.port or cls.model_fields["port"].default
            cut_in_two = "#" in url or "@" in parts.path
            if cut_in_two or not (re.fullmatch(scheme, parts.scheme) and parts.hostname):
                raise ValueError
        except ValueError:
            raise Misconfigured(
                f"This does not look like {cls.url_example}.",
                "In a password, write `/` as %2F, `?` as %3F and `#` as %23.",
            ) from None
        given = {
            "host": parts.hostname,
            "port": str(port),
            "database": unquote(parts.path[1:]),
            "user": unquote(parts.username or ""),
            "password": unquote(parts.password or ""),
        }
        return cls.with_parameters(given, parse_qsl(parts.query))

    @classmethod
    def with_parameters(
        cls, given: Mapping[str, str], parameters: list[tuple[str, str]]
    ) -> dict[str, str]:
        settings, options = dict.fromkeys(_FROM_URL, "") | {"tls": "auto", **given}, {}
        for name, value in parameters:
            if name in _FROM_URL[:5]:
                settings[name] = value
            elif tls := cls.url_tls.get((name.lower(), value.lower())):
                settings["tls"] = tls
            else:
                options[name] = value
        return settings | {"options": urlencode(options)}

    @classmethod
    def from_fivetran(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """And `url` as the settings that it stands for, which are what is stored."""
        given = dict(config)
        if not isinstance(url := given.pop("url", ""), str):
            raise Misconfigured("`url` should be text.")
        for name, value in cls.from_url(url).items() if url else ():
            unsaid = not value or (name, value) == ("tls", "auto")
            if unsaid or (name == "port" and name in given and f":{value}" not in url):
                continue
            if name in given and str(given[name]) != value:
                raise Misconfigured(f"`url` and `{name}` differ.", "Give only one of them.")
            given[name] = value
        return given

    @classmethod
    def translated(cls, name: str, value: str) -> Mapping[str, str]:
        """One option, in the driver's words. Raises `ValueError`."""
        known = {each.lower(): each for each in cls.driver_options}
        known |= {jdbc.lower(): ours for jdbc, ours in cls.jdbc_options.items()}
        if name.lower() not in known:
            allowed = f" The options here are {', '.join(cls.driver_options) or 'none'}"
            hint = did_you_mean(name, [*cls.driver_options, *cls.jdbc_options]).rstrip("?")
            raise ValueError(f"`{name}` is not an option that Headrace passes on.{hint or allowed}")
        return {known[name.lower()]: value}

    @model_validator(mode="before")
    @classmethod
    def _by_url(cls, given: Any) -> Any:
        try:
            return cls.from_fivetran(given) if isinstance(given, dict) and "url" in given else given
        except Misconfigured as error:
            raise ValueError(f"url: {error}".rstrip(".")) from None

    @field_validator("host")
    @classmethod
    def _only_a_host(cls, host: str) -> str:
        if re.search(r"[/@\s]", host) or host.count(":") == 1:
            raise ValueError("Give only the host here: port, user and database have their own keys")
        return host

    @field_validator("tls_ca")
    @classmethod
    def _pem_text(cls, pem: str | None, info: ValidationInfo) -> str | None:
        if pem is None and info.data.get("tls") == "pin":
            raise ValueError("`tls: pin` needs the certificate here")
        if pem is not None and "-----BEGIN CERTIFICATE-----" not in pem:
            raise ValueError("Give the certificate's text, from -----BEGIN CERTIFICATE----- on")
        return pem

    @field_validator("options", mode="before")
    @classmethod
    def _in_the_drivers_words(cls, given: object) -> object:
        if isinstance(given, str):
            try:
                given = dict(parse_qsl(given.strip(), keep_blank_values=True, strict_parsing=True))
            except ValueError:
                raise ValueError("Write these as a map, or as a=1&b=2") from None
        if not isinstance(given, dict):
            return given
        options: dict[str, str] = {}
        for name, value in given.items():
            spelled = str(value).lower() if isinstance(value, bool) else str(value)
            options |= cls.translated(str(name), spelled)
        return options

    @contextmanager
    def endpoint(self) -> Iterator[Endpoint]:
        """Good for connecting while the context lasts. A connection may outlast it."""
        if not self.tunnel_host:
            addresses = resolve(self.host)
            loopback = all(address.is_loopback for address in addresses)
            yield Endpoint(list(map(str, addresses)), self.port, self._tls(loopback))
            return
        loopback = self.host == "localhost"
        with suppress(ValueError):  # a name is for the SSH host to look up
            loopback = resolve(str(ip_address(self.host)))[0].is_loopback
        with self.tunnel(self.host, self.port) as port:
            yield Endpoint(["127.0.0.1"], port, self._tls(loopback))

    def untrusted(self, protocol: str, detail: str) -> FixSettings:
        """`protocol` is OpenSSL's name for it. The command comes last, to get a copy button."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        there = f" on {self.tunnel_host}" if self.tunnel_host else ""
        return FixSettings(
            f"The TLS certificate of {self.host}:{self.port} is not trusted.",
            "Put its authority's certificate in `tls_ca`, or set `tls: off` to do without TLS. To "
            f"pin a self-signed one, set `tls: pin` and put in `tls_ca` what this prints{there}. "
            f"Run: openssl s_client -starttls {protocol} -connect "
            f"{shlex.quote(f'{host}:{self.port}')} </dev/null 2>/dev/null | openssl x509",
            detail=detail,
        )

    def _tls(self, loopback: bool) -> Literal["verify", "pin", "off", "optional"]:
        if self.tls != "auto":
            return self.tls
        return "optional" if loopback and not self.tls_ca else "verify"


def tls_versions(listed: str) -> tuple[str, str]:
    """The lowest and the highest of JDBC's `enabledTLSProtocols`."""
    versions = sorted({each.strip() for each in listed.split(",")}.intersection(_TLS_VERSIONS))
    if not versions:
        raise ValueError(f"`enabledTLSProtocols` must list {' or '.join(_TLS_VERSIONS)}")
    return versions[0], versions[-1]
