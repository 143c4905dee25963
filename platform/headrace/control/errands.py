"""What the web process has a worker do for it, since it opens no source or destination itself."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import asdict
from typing import Any, ParamSpec, TypeVar, get_type_hints

from django import db
from pydantic import TypeAdapter

from headrace.contract import FixSettings, HeadraceError, Misconfigured, TryAgain
from headrace.control import apply as applying
from headrace.control import broker, checks, store
from headrace.control.audit import Actor
from headrace.control.config import Parser
from headrace.control.jobs import job_for
from headrace.control.mistakes import Mistakes
from headrace.control.models import Errand, Standing
from headrace.control.refusals import Conflict, Forbidden
from headrace.engine import preflight
from headrace.results import ApplyResult, CheckResult

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_DEADLINE_SECONDS = 120
_PATIENCE_SECONDS = _DEADLINE_SECONDS + 30
_RESEND_SECONDS = 5
_POLL_SECONDS = 0.02
_KINDS = (Forbidden, Conflict, Misconfigured, TryAgain, HeadraceError)


def check(name: str) -> list[CheckResult]:
    return list(checks.check(name))


def discover(name: str) -> list[preflight.CatalogTable]:
    job = job_for(store.load([name]), name)
    try:
        with closing(job.source):
            catalog = preflight.catalog(job)
    except HeadraceError as error:
        raise FixSettings(error.explain(job.secrets)) from None
    Standing.objects.filter(connection__name=name).update(catalog=[asdict(t) for t in catalog])
    return catalog


def clearances(document: object) -> list[str]:
    after = Parser(Mistakes("")).configuration(document)
    return applying.cleared_by(store.load(after.connections), after, list(after.connections))


def apply(document: object, actor: dict[str, str], options: dict[str, bool]) -> ApplyResult:
    mistakes = Mistakes("")
    wanted = Parser(mistakes).configuration(document)
    return applying.apply(wanted, mistakes, Actor(**actor), applying.ApplyOptions(**options))


_ERRANDS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (check, discover, clearances, apply)
}


def ask(
    function: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Answer:
    """Call one of the functions above on a worker. The broker carries only the errand's number."""
    question = json.dumps([function.__name__, args, kwargs]).encode()
    errand = Errand.objects.create(question=store.keyring().encrypt(question))
    give_up, resend = time.monotonic() + _PATIENCE_SECONDS, 0.0
    try:
        while not errand.answer:
            if time.monotonic() > give_up:
                raise TryAgain("No worker answered in time.", "Check /health, and try again.")
            if not errand.taken and time.monotonic() > resend:
                broker.send(broker.ERRAND, errand.id)
                resend = time.monotonic() + _RESEND_SECONDS
            time.sleep(_POLL_SECONDS)
            errand.refresh_from_db(fields=["taken", "answer"])
    finally:
        errand.delete()
    kind, value = json.loads(errand.answer)
    if kind is not None:
        raise _KINDS[kind](value)
    answer: Answer = _adapter(function).validate_python(value)
    return answer


def run(errand_id: int) -> None:
    errand = Errand.objects.filter(id=errand_id)
    question = errand.values_list("question", flat=True).first()
    if question is None or not errand.filter(taken=False).update(taken=True):
        return
    name, args, kwargs = json.loads(store.keyring().decrypt(bytes(question)))
    function = _ERRANDS[name]
    try:
        answer: object = (
            None,
            _adapter(function).dump_python(in_time(function, *args, **kwargs), mode="json"),
        )
    except Exception as raised:
        error = HeadraceError.of(raised)
        answer = next(n for n, kind in enumerate(_KINDS) if isinstance(error, kind)), str(error)
    errand.update(answer=json.dumps(answer))


def in_time(
    function: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Answer:
    """In a thread that is left behind if a server never answers, so that its slot is freed."""
    answer: Future[Answer] = Future()

    def call() -> None:
        try:
            answer.set_result(function(*args, **kwargs))
        except Exception as error:
            answer.set_exception(error)
        finally:
            db.connection.close()

    threading.Thread(target=call, daemon=True).start()
    try:
        return answer.result(_DEADLINE_SECONDS)
    except TimeoutError:
        raise TryAgain(f"A server did not answer in {_DEADLINE_SECONDS} s.") from None


def _adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(function)["return"])
