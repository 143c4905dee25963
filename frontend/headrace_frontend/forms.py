"""The forms for joining and signing in."""

from typing import Any

from django import forms
from django.contrib.auth import authenticate
from django.contrib.auth.password_validation import validate_password

from headrace.control import accounts


def _email() -> forms.EmailField:
    widget = forms.EmailInput({"autofocus": True, "autocomplete": "username"})
    return forms.EmailField(widget=widget, max_length=254)


def _password(autocomplete: str, **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(widget=widget, strip=False, max_length=200, **options)


class JoinForm(forms.Form):
    email = _email()
    password = _password(
        "new-password", validators=[validate_password], help_text="At least 8 characters."
    )


class LoginForm(forms.Form):
    email = _email()
    password = _password("current-password")

    def __init__(self, data: Any, address: str) -> None:
        super().__init__(data)
        self._address = address
        self.throttled = False

    def clean(self) -> None:
        if self.errors:
            return
        email = self.cleaned_data["email"].lower()
        subjects = (f"login as {email}", f"login from {self._address}")
        try:
            accounts.require_unthrottled(*subjects)
        except accounts.Throttled as error:
            self.throttled = True
            raise forms.ValidationError(str(error)) from None
        self.user = authenticate(username=email, password=self.cleaned_data["password"])
        if self.user is None:
            accounts.note_failure(*subjects)
            raise forms.ValidationError("This email address and password do not match.")
