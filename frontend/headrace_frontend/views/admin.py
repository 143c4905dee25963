"""People, API keys, the audit trail and the server's own health."""

from django.conf import settings
from django.contrib.auth import logout
from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import FileResponse, HttpResponse

from headrace.contract import Misconfigured
from headrace.control import accounts, backups, health, rotation
from headrace.control import keys as secret_keys
from headrace.control.models import ApiKey, AuditEvent, Heartbeat, Role, Sync, User
from headrace.control.refusals import AlreadyExists, NotFound
from headrace_frontend.forms import InviteForm, KeyForm, UserForm
from headrace_frontend.page import Request, back, done, page, show

_AUDIT_PAGE = 50


@page(Role.ADMIN)
def people(request: Request) -> HttpResponse:
    form, invited = InviteForm(request.POST or None), {}
    if form.is_valid():
        try:
            user, path = accounts.add_user(request.actor, **form.cleaned_data)
            form, invited = InviteForm(), {"person": user, "link": settings.PUBLIC_URL + path}
        except AlreadyExists:
            form.add_error("email", "Someone has this address already.")
    return show(request, "admin/people", people=User.objects.all(), form=form, invited=invited)


@page(Role.ADMIN)
def edit_person(request: Request, user_id: int) -> HttpResponse:
    user = accounts.user_numbered(user_id)
    form = UserForm(request.POST or None, initial=vars(user), auto_id="edit_%s")
    if request.method == "GET":
        return show(request, "dialogs/person", person=user, form=form)
    if not form.is_valid():
        return back(request)
    accounts.change_user(request.actor, user, **form.cleaned_data)
    stays = user != request.user or user.role == Role.ADMIN
    return done(request, f"{user.email} is saved.", "/people" if stays else "/")


@page(Role.ADMIN, "POST")
def new_link(request: Request, user_id: int) -> HttpResponse:
    user = accounts.user_numbered(user_id)
    link = settings.PUBLIC_URL + accounts.invite_again(request.actor, user)
    return show(request, "dialogs/link", invited={"person": user, "link": link})


@page(Role.ADMIN)
def remove_person(request: Request, user_id: int) -> HttpResponse:
    user = accounts.user_numbered(user_id)
    if request.method == "GET":
        return show(request, "dialogs/remove_person", person=user)
    accounts.remove_user(request.actor, user)
    return done(request, f"{user.email} is removed.", "/people")


@page(Role.ADMIN)
def keys(request: Request) -> HttpResponse:
    form, made = KeyForm(request.POST or None), {}
    if form.is_valid():
        key, secret = accounts.create_key(request.actor, **form.cleaned_data)
        form, made = KeyForm(), {"key": key, "secret": secret}
    return show(request, "admin/keys", keys=ApiKey.objects.all(), form=form, made=made)


@page(Role.ADMIN)
def revoke_key(request: Request, key: str) -> HttpResponse:
    if not (found := ApiKey.objects.filter(key=key).first()):
        raise NotFound("ApiKey", "There is no such key.")
    if request.method == "GET":
        return show(request, "dialogs/revoke_key", key=found)
    accounts.revoke_key(request.actor, key)
    return done(request, "The key is revoked.", "/keys")


@page(Role.ADMIN, "GET")
def audit(request: Request) -> HttpResponse:
    events, text = AuditEvent.objects.all(), request.GET.get("q", "").strip()
    if text:
        columns = ("actor", "action", "subject", "detail")
        events = events.filter(
            Q(*((f"{each}__icontains", text) for each in columns), _connector=Q.OR)
        )
    shown = Paginator(events, _AUDIT_PAGE).get_page(request.GET.get("page"))
    return show(request, "admin/audit", page=shown, q=text)


@page(Role.ADMIN, "GET")
def system(request: Request) -> HttpResponse:
    heard = dict(Heartbeat.objects.values_list("process", "at"))
    processes = [(name, alive, heard.get(name)) for name, alive in health.alive().items()]
    active = (
        Sync.objects.filter(status__in=Sync.ACTIVE).values_list("status").annotate(n=Count("id"))
    )
    return show(
        request,
        "admin/system",
        processes=processes,
        syncs=dict(active),
        keys=len(secret_keys.present()),
        in_environment=bool(secret_keys.in_environment()),
    )


@page(Role.ADMIN, "POST")
def backup(request: Request) -> FileResponse:
    return backups.download(request.actor)


@page(Role.ADMIN)
def restore(request: Request) -> HttpResponse:
    if request.method == "GET":
        return show(request, "dialogs/restore")
    if not (sent := request.FILES.get("backup")):
        raise Misconfigured("Choose a backup.")
    backups.restore(request.actor, sent.open(), sent.name or "The file")
    logout(request)
    return done(request, "The backup is restored. Sign in as you did when it was made.", "/login")


@page(Role.ADMIN, "POST")
def rotate_keys(request: Request) -> HttpResponse:
    rotation.rotate(request.actor)
    return done(request, "Everything is now encrypted with the newest key.", "/system")


@page(Role.ADMIN)
def retire_keys(request: Request) -> HttpResponse:
    if request.method == "GET":
        return show(request, "dialogs/retire_keys")
    rotation.retire(request.actor)
    return done(request, "The earlier keys are given up.", "/system")
