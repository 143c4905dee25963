"""One spreadsheet, asked for through Google's client. Slow to import."""

import json
import random
import time
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import httplib2
from google.auth.crypt import RSASigner
from google.auth.exceptions import RefreshError, TransportError
from google.oauth2.service_account import Credentials
from google_auth_httplib2 import Request
from googleapiclient.discovery import build
from googleapiclient.errors import HttpError

from headrace.contract import FixSettings, HeadraceError, TryAgain
from headrace.contract.servers.network import refuse_link_local
from headrace_connectors.google_sheets.settings import SheetsSettings

PATIENCE_SECONDS = 180
"""For one answer. Quotas refill every minute, and Google ends a request after three."""
FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 30
_RECONNECTIONS = 2
_REPLY_BYTES = 1 << 30
_SCOPE = "https://www.googleapis.com/auth/spreadsheets.readonly"
_NETWORK_FAULTS = (OSError, HTTPException, httplib2.HttpLib2Error, TransportError)


@lru_cache(1)
def _spreadsheets(api_url: str) -> Any:
    """Only makes requests. To build it takes a third of a second, most of it for docstrings."""
    return build(
        "sheets",
        "v4",
        http=httplib2.Http(),  # unused, but without one it would look for credentials of its own
        static_discovery=True,
        client_options={"api_endpoint": api_url.rstrip("/") + "/"},
    ).spreadsheets()


class SheetsApi:
    def __init__(self, settings: SheetsSettings) -> None:
        self._settings, self._key = settings, settings.key
        refuse_link_local(settings.api_url, "`api_url`")
        refuse_link_local(self._key.token_uri, "the key's `token_uri`")
        self._credentials = self._signing_credentials()
        # A page of like cells unpacks to more than the hundredfold that httplib2 would allow.
        self._http = httplib2.Http(
            timeout=PATIENCE_SECONDS,
            proxy_info=None,
            decode_limit_ratio=0,
            decode_limit_hard=_REPLY_BYTES,
        )
        self._http.follow_redirects = False

    def log_in(self) -> None:
        try:
            self._credentials.refresh(Request(self._http))
        except RefreshError as error:
            raise _login_refusal(error) from None
        except _NETWORK_FAULTS as error:
            raise _unreachable(self._key.token_uri, error) from None

    def get(self, fields: str, cells: str | None = None) -> dict[str, Any]:
        """These `fields` of the spreadsheet, or of the `cells` given in A1 notation."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        reconnections = tried = 0
        while True:
            wait = min(FIRST_WAIT_SECONDS * 2**tried, _LONGEST_WAIT_SECONDS)
            tried += 1
            try:
                return self._get_once(fields, cells)
            except HttpError as error:
                if error.status_code == 401 and tried == 1:
                    self.log_in()
                    continue
                failure = self._refusal(error)
                with suppress(ValueError):
                    wait = max(wait, int(error.resp.get("retry-after", "")))
            except _NETWORK_FAULTS as error:
                failure = _unreachable(self._settings.api_url, error)
                reconnections += 1
            hopeless = reconnections > _RECONNECTIONS or time.monotonic() + wait > deadline
            if hopeless or not isinstance(failure, TryAgain):
                raise failure
            time.sleep(wait + random.uniform(0, FIRST_WAIT_SECONDS))

    def close(self) -> None:
        self._http.close()

    def _get_once(self, fields: str, cells: str | None) -> dict[str, Any]:
        if not self._credentials.valid:
            self.log_in()
        request = _spreadsheets(self._settings.api_url).get(
            spreadsheetId=self._settings.sheet_id, ranges=cells, fields=fields, prettyPrint=False
        )
        # Not by `AuthorizedHttp`, which may also send the token to Google's IAM service.
        self._credentials.apply(request.headers)
        reply = None
        with suppress(ValueError):
            reply = request.execute(self._http)
        if not isinstance(reply, dict) or "sheets" not in reply:
            raise FixSettings("The answer is not one of the Sheets API's.", "Check `api_url`.")
        return reply

    def _signing_credentials(self) -> Any:
        try:
            signer = RSASigner.from_string(self._key.private_key.get_secret_value())
        except Exception:
            raise FixSettings(
                "The key's `private_key` is damaged.", "Give the key's file again, unchanged."
            ) from None
        return Credentials(signer, self._key.client_email, self._key.token_uri, scopes=[_SCOPE])

    def _refusal(self, error: HttpError) -> HeadraceError:
        status, body = error.status_code, error.content.decode(errors="replace")
        said = ""
        with suppress(ValueError, LookupError, TypeError):
            said = str(json.loads(body)["error"]["message"])
        said = said.replace(self._credentials.token, "******")
        if status == 429:
            return TryAgain(
                "Google's quota of read requests stayed used up.",
                "Sync less often, or give this connection a service account of its own.",
                detail=said,
            )
        if status == 408 or status >= 500:
            return TryAgain(f"The Sheets API kept answering {status}.", "Sync later.", detail=said)
        if status == 403 and ("SERVICE_DISABLED" in body or "has not been used in project" in said):
            cause = "The Google Sheets API is not enabled in the service account's project."
            cure = "Enable it in the Google Cloud console, under APIs & Services."
        elif status == 403:
            cause = "The service account may not open the spreadsheet."
            cure = f"Share it with {self._key.client_email}, as a viewer."
        elif status == 404:
            cause, cure = "There is no such spreadsheet.", "Check `sheet_id`."
        elif status == 400 and "FAILED_PRECONDITION" in body:
            cause = "The file is not a Google spreadsheet: it may be an Excel file in Drive."
            cure = "Open it, choose File > Save as Google Sheets, and give the copy's URL."
        elif status < 400:
            cause = "The Sheets API answered with a redirect, which credentials do not follow."
            cure = "Set `api_url` to the final address."
        else:
            cause = f"The Sheets API refused the request with {status}."
            cure = "Check `service_account`, `sheet_id` and `api_url`."
        return FixSettings(cause, cure, detail=said)


def _login_refusal(error: RefreshError) -> HeadraceError:
    # Only OAuth's own fields are quoted: another server's page might repeat the signed request.
    reply = error.args[-1] if isinstance(error.args[-1], dict) else {}
    said = " ".join(str(reply.get(name, "")) for name in ("error", "error_description"))
    if error.retryable:
        return TryAgain("Google could not log the service account in.", "Sync later.", detail=said)
    return FixSettings(
        "The service account's key was not accepted.",
        "If it was deleted or disabled, create a new one. If not, check this machine's clock.",
        detail=said,
    )


def _unreachable(url: str, error: Exception) -> HeadraceError:
    return TryAgain(
        f"`{urlsplit(url).hostname}` could not be reached, or broke off.",
        "Check that this machine can reach it.",
        detail=str(error),
    )
