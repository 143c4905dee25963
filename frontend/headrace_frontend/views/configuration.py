"""The configuration as a file, out and in; and what has landed, for dbt."""

import base64
import json
import zlib
from dataclasses import asdict
from typing import Any

from django.http import HttpResponse

from headrace.contract import Misconfigured
from headrace.control import errands, questions, store
from headrace.control.apply import digest
from headrace.control.config_file import MAX_BYTES
from headrace.control.export import export
from headrace.control.models import Role
from headrace_frontend.page import Request, number, page, show


@page(Role.ADMIN, "GET")
def download(request: Request) -> HttpResponse:
    return HttpResponse(export(), "application/yaml", headers={"Content-Disposition": "attachment"})


@page(Role.ADMIN, "GET")
def dbt_sources(request: Request) -> HttpResponse:
    if errand := number(request.GET.get("errand")):
        reply = errands.poll(questions.sources_for_dbt, errand)
        return show(request, "admin/dbt_sources", reply=reply)
    reply = errands.Reply(errands.start(questions.sources_for_dbt))
    return show(request, "dialogs/dbt_sources", reply=reply)


@page(Role.ADMIN)
def apply(request: Request) -> HttpResponse:
    """A file gets a dry run. Its page carries it, encrypted, to the POST that confirms that."""
    if errand := number(request.GET.get("errand")):
        reply = errands.poll(questions.apply_file, errand)
        return show(request, "admin/applied", reply=reply, **_verdict(reply))
    if request.method == "GET":
        return show(request, "dialogs/apply")
    given = request.POST
    if agreed := given.get("agreed"):
        name, text, options = _opened(given.get("sealed", ""))
        step = {"agreed": agreed, "clear_landed_values": "clear" in given}
    elif file := request.FILES.get("file"):
        name, text = file.name or "", file.read(MAX_BYTES + 1).decode("latin-1")
        options = {key: key in given for key in ("prune", "overwrite")}
        options["checks"], step = "no_checks" not in given, {"dry_run": True}
    else:
        raise Misconfigured("Choose a file.")
    errand = errands.start(questions.apply_file, name, text, asdict(request.actor), options | step)
    sealed = _sealed([name, text, options])
    return show(request, "admin/apply", name=name, sealed=sealed, reply=errands.Reply(errand))


def _verdict(reply: errands.Reply) -> dict[str, Any]:
    if not (reply.finished and (result := reply.answer)):
        return {}
    refused = result.conflicts or any(check.errors for check in result.checks)
    return {"result": result, "refused": refused, "digest": digest(result)}


def _sealed(value: object) -> str:
    """Compressed, so that the largest file still fits in a form."""
    packed = zlib.compress(json.dumps(value).encode())
    return base64.urlsafe_b64encode(store.keyring().encrypt(packed)).decode()


def _opened(sealed: str) -> Any:
    try:
        packed = store.keyring().decrypt(base64.urlsafe_b64decode(sealed))
        return json.loads(zlib.decompress(packed))
    except (ValueError, zlib.error):
        raise Misconfigured("This page is out of date.", "Choose the file again.") from None
