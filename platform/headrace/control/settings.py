"""Django's settings."""

import os

import dj_database_url

from headrace.control.home import home

INSTALLED_APPS = ["headrace.control"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

_SQLITE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": home() / "control.sqlite3",
    "OPTIONS": {
        "init_command": "PRAGMA journal_mode = WAL",
        "transaction_mode": "IMMEDIATE",  # a reader that turns writer would fail without waiting
        "timeout": 30,
    },
}
_url = os.environ.get("HEADRACE_DATABASE_URL")
DATABASES = {"default": dj_database_url.parse(_url) if _url else _SQLITE}
