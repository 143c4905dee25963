"""Users, API keys and the audit trail."""

from functools import partial
from typing import Annotated, Literal

from django.conf import settings
from pydantic import BaseModel, BeforeValidator, Field

from headrace.api.endpoint import Endpoint, operation
from headrace.api.wire import Body, Page, Query, Time, page
from headrace.control import accounts, models
from headrace.control.models import Role

_FIVETRAN_ROLES = {
    "Account Administrator": "admin",
    "Account Analyst": "editor",
    "Account Reviewer": "viewer",
}

RoleName = Annotated[
    Literal["admin", "editor", "viewer"],
    BeforeValidator(lambda given: _FIVETRAN_ROLES.get(str(given), given)),
]
Name = Annotated[str, Field(max_length=100)]


class NewUser(Body):
    email: str = Field(pattern=f"^{accounts.EMAIL}$")
    given_name: Name = ""
    family_name: Name = ""
    role: RoleName = "viewer"


class UserPatch(Body):
    given_name: Name | None = None
    family_name: Name | None = None
    role: RoleName | None = None
    is_active: bool | None = Field(None, alias="active")


class User(BaseModel):
    id: str
    email: str
    given_name: str
    family_name: str
    role: str
    verified: bool
    active: bool
    created_at: Time
    logged_in_at: Time | None


class InvitedUser(User):
    invitation_url: str = Field(description="Shown this once. It sets the user's password.")


def _user(row: models.User) -> User:
    return User(
        id=str(row.id),
        email=row.email,
        given_name=row.given_name,
        family_name=row.family_name,
        role=row.role,
        verified=bool(row.password),
        active=row.is_active,
        created_at=row.created_at,
        logged_in_at=row.last_login,
    )


def _invited(row: models.User, path: str) -> InvitedUser:
    return InvitedUser(**dict(_user(row)), invitation_url=settings.PUBLIC_URL + path)


class Users(Endpoint):
    @operation()
    def get(self, query: Query) -> Page[User]:
        return page(models.User.objects.all(), query, _user)

    @operation(Role.ADMIN, 201)
    def post(self, body: NewUser) -> InvitedUser:
        return _invited(*accounts.add_user(self.actor, **body.model_dump()))


class OneUser(Endpoint):
    @operation()
    def get(self, user_id: int) -> User:
        return _user(accounts.user_numbered(user_id))

    @operation(Role.ADMIN)
    def patch(self, user_id: int, body: UserPatch) -> User:
        user = accounts.user_numbered(user_id)
        accounts.change_user(self.actor, user, **body.model_dump(exclude_none=True))
        return _user(user)

    @operation(Role.ADMIN)
    def delete(self, user_id: int) -> None:
        accounts.remove_user(self.actor, accounts.user_numbered(user_id))


class Invitation(Endpoint):
    @operation(Role.ADMIN)
    def post(self, user_id: int) -> InvitedUser:
        """A new link in place of any earlier one, as for a forgotten password."""
        user = accounts.user_numbered(user_id)
        return _invited(user, accounts.invite_again(self.actor, user))


class NewKey(Body):
    label: Name
    role: RoleName = "editor"


class Key(BaseModel):
    key: str
    label: str
    role: str
    created_at: Time
    revoked_at: Time | None


class MadeKey(Key):
    secret: str = Field(description="Shown this once.")


def _key(row: models.ApiKey) -> Key:
    return Key.model_validate(row, from_attributes=True)


class Keys(Endpoint):
    @operation(Role.ADMIN)
    def get(self, query: Query) -> Page[Key]:
        return page(models.ApiKey.objects.all(), query, _key)

    @operation(Role.ADMIN, 201)
    def post(self, body: NewKey) -> MadeKey:
        key, secret = accounts.create_key(self.actor, body.label, body.role)
        return MadeKey(**dict(_key(key)), secret=secret)


class OneKey(Endpoint):
    @operation(Role.ADMIN)
    def delete(self, key: str) -> None:
        """Revokes it."""
        accounts.revoke_key(self.actor, key)


class AuditEvent(BaseModel):
    at: Time
    actor: str
    action: str
    subject: str
    detail: str


class Audit(Endpoint):
    @operation(Role.ADMIN)
    def get(self, query: Query) -> Page[AuditEvent]:
        """Every change, the newest first."""
        show = partial(AuditEvent.model_validate, from_attributes=True)
        return page(models.AuditEvent.objects.all(), query, show)
