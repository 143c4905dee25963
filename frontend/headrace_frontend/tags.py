"""The filters and tags of every template. Each takes users' text as text."""

import json
import re
from datetime import datetime
from functools import cache
from typing import Any

import simplejson
from django import template
from django.forms import BoundField
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe
from lucide.templatetags.lucide import lucide

from headrace.contract import documents
from headrace.contract.catalogue import listing
from headrace.contract.errors import cut_command, without_detail
from headrace.contract.registry import Side
from headrace.control import uploads
from headrace.control.errands import Reply
from headrace.control.models import Task
from headrace.control.status import OF_SYNC, Status
from headrace.results import TaskResult
from headrace_frontend import status, wording

register = template.Library()
register.filter("counted", wording.counted)
register.filter("duration", wording.duration)
register.filter("frequency", wording.frequency)
register.filter("status", lambda word: OF_SYNC[word])
register.filter("kind", lambda word: wording.TASKS[word])
register.filter("trigger", lambda word: wording.TRIGGERS.get(word, word))
register.filter("clock", wording.clock)
register.filter("pairs", lambda cells: list(cells.items()))  # a column may be called `items`
register.filter("words", lambda text: text.split())
register.filter("cut_at", lambda text, length: text[:length] + "…" * (len(text) > length))
register.filter("figure", lambda count: f"{count or 0:,}")
register.simple_tag(lambda: uploads.MOST_BYTES, name="most_upload_bytes")


@register.simple_tag(name="icon")
def icon_tag(name: str) -> str:
    return icon(name)


@cache
def icon(name: str) -> str:
    classes = "icon spins" if name == "loader-circle" else "icon"
    return lucide(name, size=16, aria_hidden="true", **{"class": classes})


@register.filter
def pill(shown: Status) -> SafeString:
    return format_html(
        '<span class="pill {}">{}{}</span>', shown.tone, icon(shown.icon), shown.word
    )


@register.filter
def verdict(task: Task | TaskResult) -> SafeString:
    proves = (task.kind, task.status) == (Task.VERIFY, "success")
    return pill(status.OF_TASK["equal" if proves else task.status])


@register.filter
@cache
def service(name: str, side: Side) -> object:
    return listing(side, name)


@register.filter
def when(moment: datetime) -> SafeString:
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        moment.isoformat(),
        wording.exact(moment),
        wording.relative(moment),
    )


@register.filter
def due(moment: datetime) -> str:
    soon = (timezone.now() - moment).total_seconds()
    return "now" if 0 <= soon < 60 else when(moment)


@register.filter
def prose(text: str) -> SafeString:
    """Messages put names in backticks. A command, which comes last, may have its own."""
    words, command = cut_command(text)
    marked = re.sub("`([^`\n]+)`", r"<code>\1</code>", escape(words))
    return mark_safe(marked + (command and format_html(" Run: <code>{}</code>", command)))


@register.simple_tag(takes_context=True)
def said(context: template.Context, message: str) -> SafeString:
    """With a server's own words folded away. They may quote a value, so a viewer gets none."""
    details = re.findall("«([^»]*)»", message) if context["editor"] else ()
    words, command = cut_command(without_detail(message))
    parts = {"message": words, "command": command, "details": details}
    return render_to_string("parts/said.html", parts)


@register.filter
def brief(message: str) -> SafeString:
    return prose(without_detail(message).partition("\n")[0][:300])


@register.filter
def plainly(value: str | bool | list[str] | None) -> str:
    """What a control holds, for someone who may not change it."""
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return (", ".join(value) if isinstance(value, list) else value) or "Not set"


@register.filter
def uploaded(path: str | None) -> list[tuple[str, int]] | None:
    """None unless `path` is a folder of uploads."""
    if not (folder := uploads.folder_at(path or "")):
        return None
    return [(file.name, file.stat().st_size) for file in uploads.files_in(folder)]


@register.filter
def choices(field: BoundField, found: Reply | None) -> list[tuple[str, bool]]:
    """Those that are chosen, and those that were looked up."""
    value = field.value() or []
    chosen = value if isinstance(value, list) else [value]
    return [
        (each, each in chosen)
        for each in dict.fromkeys([*((found and found.answer) or ()), *chosen])
    ]


@register.simple_tag
def edit(*path: str) -> SafeString:
    """Marks a control of the schema tree with what it changes. Going back must not
    restore what it showed, as the edit is gone."""
    return format_html('autocomplete="off" data-edit="{}"', json.dumps(path))


@register.simple_block_tag(takes_context=True)
def part(context: template.Context, content: str, name: str, **parameters: Any) -> SafeString:
    """Like `include`, for the parts that have something inside them."""
    with context.push(parameters, content=content):
        assert context.template
        return context.template.engine.get_template(f"parts/{name}.html").render(context)


@register.filter
def indented(text: str) -> str:
    """If it is JSON."""
    try:
        return simplejson.dumps(documents.loads(text), indent=2, ensure_ascii=False)
    except (ValueError, ArithmeticError, RecursionError):
        return text
