"""The logins to the places that need one."""

from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from headrace.contract import Settings, Shown
from headrace.contract.servers import bucket, ssh
from headrace.contract.servers.google import AccountKey
from headrace.contract.servers.network import safe_url
from headrace_connectors.files.places import Place
from headrace_connectors.files.places.bucket import BucketPlace

_NONE = SecretStr("")
_WITH_KEY = Shown(only_if=("auth", "key"))
_MAY_ASSUME = ("auth", "key", "ambient")
_SFTP = ("url", "sftp://")


class S3Login(Settings):
    region: Annotated[str, Shown(only_if=("url", "s3://"))] = Field(
        "us-east-1", description="The bucket's region."
    )
    auth: Annotated[
        Literal["key", "ambient", "public"],
        Shown(
            only_if=("url", "s3://"),
            labels=("An access key", "This server's own credentials", "Nothing: it is public"),
        ),
    ] = Field("key", title="Log in with", description="Only an admin may choose the server's own.")
    access_key_id: Annotated[str, _WITH_KEY] = Field(
        "", validate_default=True, title="Access key ID", description="The access key's ID."
    )
    secret_access_key: Annotated[SecretStr, _WITH_KEY] = Field(
        _NONE, validate_default=True, description="The access key's secret."
    )
    role_arn: Annotated[str, Shown(only_if=_MAY_ASSUME)] = Field(
        "",
        title="Role ARN",
        pattern=r"^(arn:[a-z-]+:iam::\d{12}:role/[\w+=,.@/-]+)?$",
        description="A role to assume after logging in, if any.",
        examples=["arn:aws:iam::123456789012:role/headrace"],
    )
    external_id: Annotated[str, Shown(only_if=_MAY_ASSUME, folded=True)] = Field(
        "",
        title="External ID",
        pattern=r"^[\w+=,.@:/-]*$",
        description="If the role's trust policy asks for one.",
    )
    endpoint: Annotated[str, Shown(folded=True, only_if=("url", "s3://", "gs://", "az://"))] = (
        Field(
            "",
            description="The store's URL, if it is not the cloud's usual one.",
            examples=["https://storage.example.com"],
        )
    )

    @model_validator(mode="before")
    @classmethod
    def _a_role_alone_is_assumed_as_the_server(cls, given: Any) -> Any:
        alone = isinstance(given, dict) and given.get("role_arn") and "access_key_id" not in given
        return {"auth": "ambient", **given} if alone else given

    @field_validator("region")
    @classmethod
    def _a_region(cls, region: str) -> str:
        return bucket.well_formed("region", region)

    @field_validator("access_key_id", "secret_access_key")
    @classmethod
    def _a_key(cls, part: str | SecretStr, info: ValidationInfo) -> str | SecretStr:
        if info.data.get("auth") == "key" and cls.scheme(info) == "s3":
            if not part:
                raise ValueError("Give a key, or set `auth` to `ambient` or `public`")
            if isinstance(part, str):
                bucket.well_formed("access_key_id", part)
        return part

    @field_validator("endpoint")
    @classmethod
    def _an_endpoint(cls, url: str) -> str:
        return url and safe_url(url, "This").rstrip("/")

    @classmethod
    def scheme(cls, info: ValidationInfo) -> str:
        return "s3"

    def borrows_login(self) -> bool:
        return self.auth == "ambient"

    def in_s3(self, name: str, path: str) -> Place:
        reach = bucket.Reach(f"s3://{name}", name, self.endpoint, patient=True)
        return BucketPlace(self._open_s3(reach), name, path, "prefix")

    def _open_s3(self, reach: bucket.Reach) -> bucket.Bucket:
        login = bucket.S3Login(
            self.auth,
            self.access_key_id,
            self.secret_access_key.get_secret_value().strip(),
            self.role_arn,
            self.external_id,
        )
        return bucket.open_s3(reach, self.region, login)


class Logins(S3Login):
    """Those that the scheme of `url` has no use for are not checked."""

    account_name: Annotated[str, Shown(only_if=("url", "az://"))] = Field(
        "", validate_default=True, description="The storage account's name."
    )
    account_key: Annotated[SecretStr, Shown(only_if=("url", "az://"))] = Field(
        _NONE, validate_default=True, description="One of the account's access keys."
    )
    service_account: Annotated[SecretStr, Shown(multiline=True, only_if=("url", "gs://"))] = Field(
        _NONE, validate_default=True, description="A service account's JSON key."
    )
    password: Annotated[SecretStr, Shown(only_if=_SFTP)] = Field(
        _NONE, description="Or the passphrase of the private key."
    )
    private_key: Annotated[
        SecretStr, Shown(multiline=True, generate="Generate a key pair", only_if=_SFTP)
    ] = Field(_NONE, validate_default=True, description="As text, in OpenSSH's form or as PEM.")
    host_key: Annotated[str, Shown(folded=True, only_if=_SFTP)] = Field(
        "",
        pattern=ssh.FINGERPRINT,
        description="Its fingerprint, `SHA256:…`. By default, the key that the host showed first.",
    )

    @field_validator("account_name", "account_key", "service_account")
    @classmethod
    def _needed(cls, given: str | SecretStr, info: ValidationInfo) -> str | SecretStr:
        text = given.get_secret_value().strip() if isinstance(given, SecretStr) else given
        if cls.scheme(info) == ("gs" if info.field_name == "service_account" else "az"):
            if not text:
                raise ValueError(f"A {cls.scheme(info)}:// URL needs this")
            bucket.well_formed(str(info.field_name), text)
        return given

    @field_validator("private_key")
    @classmethod
    def _a_way_in(cls, key: SecretStr, info: ValidationInfo) -> SecretStr:
        password = info.data.get("password", _NONE).get_secret_value()
        if key:
            ssh.private_key(key.get_secret_value(), password, "password")
        elif cls.scheme(info) == "sftp" and not password:
            raise ValueError("An sftp:// URL needs this, or `password`")
        return key

    @classmethod
    def scheme(cls, info: ValidationInfo) -> str:
        url = info.data.get("url")
        return url.partition("://")[0] if isinstance(url, str) else ""

    @classmethod
    def generate(cls, setting: str) -> str:
        return ssh.new_private_key()

    def at(self, url: str) -> Place:
        scheme, _, rest = url.partition("://")
        name, slash, path = rest.partition("/")
        if scheme != "sftp":
            return BucketPlace(self._open(scheme, name), name, path, "url")
        from headrace_connectors.files.places.sftp import SftpPlace

        server = urlsplit(f"//{name}")
        login = ssh.Login(
            str(server.hostname),
            server.port or 22,
            unquote(server.username or ""),
            self.password,
            self.private_key,
            self.host_key,
        )
        names = ssh.Names(host="url", user="url", host_key="host_key")
        return SftpPlace(partial(ssh.log_in, login, names), slash + path)

    def _open(self, scheme: str, name: str) -> bucket.Bucket:
        reach = bucket.Reach(f"{scheme}://{name}", name, self.endpoint, patient=True, setting="url")
        if scheme == "s3":
            return self._open_s3(reach)
        if scheme == "az":
            key = self.account_key.get_secret_value().strip()
            return bucket.open_azure(reach, self.account_name, key)
        account = AccountKey.parse(self.service_account.get_secret_value().strip())
        return bucket.open_gcs(reach, account)
