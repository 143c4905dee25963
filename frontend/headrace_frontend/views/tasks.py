"""The Verify tab, and the other tasks: dry run, undo and erasure."""

from datetime import datetime
from typing import Any

from django.http import HttpResponse
from django.utils import timezone

from headrace.contract import Misconfigured
from headrace.control import edits, tasks
from headrace.control.models import Connection, Role, Sync, Task
from headrace.control.refusals import NotFound
from headrace.results import FOUND, TO_DO
from headrace_frontend.forms import EraseForm
from headrace_frontend.page import Request, fields_of, go, number, page, show
from headrace_frontend.views.connection import show_tab

_LISTED = 10
_TABLES = 100


@page(Role.VIEWER)
def verify(request: Request, name: str) -> HttpResponse:
    connection = edits.connection_named(name)
    if request.method == "POST":
        options = {option: option in request.POST for option in ("repair", "sync_first")}
        return _start(request, connection, Task.VERIFY, **options)
    standing = connection.standing
    times, differing = standing.proven_times, set(standing.differing)
    names = sorted(
        {*standing.table_times, *differing}, key=lambda t: (t not in differing, times.get(t, ""), t)
    )
    listed = list(connection.tasks.defer("result", "examples")[:_LISTED])
    return show_tab(
        request,
        connection,
        "connection/verify",
        tab="verify",
        tables=[
            (t, t in differing, t in times and datetime.fromisoformat(times[t]))
            for t in names[:_TABLES]
        ],
        more=len(names[_TABLES:]),
        tasks=listed,
        busy=any(task.status in Sync.ACTIVE for task in listed),
    )


@page(Role.EDITOR, "POST")
def dry_run(request: Request, name: str) -> HttpResponse:
    return _start(request, edits.connection_named(name), Task.DRY_RUN)


@page(Role.EDITOR)
def undo(request: Request, name: str) -> HttpResponse:
    connection = edits.connection_named(name)
    sync = tasks.sync_to_undo(connection, number(fields_of(request).get("to")))
    if request.method == "POST":
        return _start(request, connection, Task.UNDO, to=sync.id)
    later = tasks.undoable(timezone.now()).filter(connection=connection, id__gt=sync.id)
    return show(request, "dialogs/undo", sync=sync, later=later.count())


@page(Role.ADMIN)
def erase(request: Request, name: str) -> HttpResponse:
    connection = edits.connection_named(name)
    form = EraseForm(request.POST or None, connection.standing.table_times)
    if request.method == "GET":
        return show(request, "dialogs/erase", form=form)
    if not form.is_valid():
        raise Misconfigured("Nothing was erased.", "Choose a table, and give at least one key.")
    table, lines, column = (form.cleaned_data[key] for key in ("table", "values", "column"))
    values = [line.strip() for line in lines.splitlines() if line.strip()]
    return _start(
        request, connection, Task.ERASE, table=table, values=values, columns=[column] * bool(column)
    )


@page(Role.VIEWER, "GET")
def one_task(request: Request, name: str, task_id: int) -> HttpResponse:
    connection, task = edits.connection_named(name), tasks.numbered(task_id)
    if task.connection_id != connection.id:
        raise NotFound("Task", "This connection has no such task.")
    result = tasks.result_of(task, request.actor)
    words = FOUND if task.kind == Task.VERIFY else TO_DO
    tables = sorted(
        result.tables.items(), key=lambda t: (not t[1].differs, not t[1].unprovable, t[0])
    )
    return show_tab(
        request,
        connection,
        "connection/task",
        task=task,
        result=result,
        headings=words.values(),
        tables=[
            (table, found, [(words[each.change], each) for each in found.examples])
            for table, found in tables[:_TABLES]
        ],
        more=len(tables[_TABLES:]),
        busy=task.status in Sync.ACTIVE,
    )


def _start(request: Request, connection: Connection, kind: str, **arguments: Any) -> HttpResponse:
    task = tasks.request(request.actor, connection, kind, **arguments)
    return go(request, f"/connections/{connection.name}/tasks/{task.id}")
