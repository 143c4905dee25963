"""The pages."""

from django.contrib import auth
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from headrace.control import accounts
from headrace.control.models import Connection
from headrace_frontend.forms import JoinForm, LoginForm


@login_required(redirect_field_name=None)
def home(request: HttpRequest) -> HttpResponse:
    connections = Connection.objects.select_related("destination", "standing")
    return render(request, "home.html", {"user": request.user, "connections": connections[:200]})


@never_cache
def join(request: HttpRequest, token: str) -> HttpResponse:
    invitation = accounts.invitation_for(token)
    if invitation is None:
        return render(request, "used_link.html", status=404)
    form = JoinForm(request.POST or None)
    if invitation.user:
        form.initial["email"], form.fields["email"].disabled = invitation.user.email, True
    if form.is_valid():
        auth.login(request, accounts.accept(invitation, **form.cleaned_data))
        return redirect("/")
    title = "Choose your password" if invitation.user else "Make the admin"
    return render(request, "form.html", {"form": form, "title": title, "verb": "Create account"})


@never_cache
def login(request: HttpRequest) -> HttpResponse:
    form = LoginForm(request.POST or None, request.META.get("REMOTE_ADDR", ""))
    if form.is_valid():
        auth.login(request, form.user)
        return redirect("/")
    context = {"form": form, "title": "Sign in", "verb": "Sign in"}
    return render(request, "form.html", context, status=429 if form.throttled else 200)


@require_POST
def logout(request: HttpRequest) -> HttpResponse:
    auth.logout(request)
    return redirect("/login")


def api_reference(request: HttpRequest) -> HttpResponse:
    return render(request, "api.html")
