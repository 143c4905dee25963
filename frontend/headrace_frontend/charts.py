"""Charts, as SVG. Widths are percentages, so each fits its place without a script."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from headrace.control import schedules
from headrace.control.models import Sync
from headrace.control.status import OF_SYNC, Glance
from headrace_frontend import wording
from headrace_frontend.status import TONES

STRIP_SYNCS = 20
CHART_SYNCS = 40
PAST, FUTURE = timedelta(hours=24), timedelta(hours=4)
_SLOTS = 168  # of ten minutes: about the narrowest bar that can be seen and clicked
_WORST_FIRST = list(TONES)


class Run(NamedTuple):
    """A sync, as much as a bar needs of it."""

    connection_id: int
    id: int
    status: str
    started_at: datetime | None
    finished_at: datetime | None
    inserted: int
    updated: int
    deleted: int

    @property
    def changed(self) -> int:
        return self.inserted + self.updated + self.deleted

    @property
    def tone(self) -> str:
        return OF_SYNC[self.status].tone

    @property
    def caption(self) -> str:
        ended = wording.relative(self.finished_at) if self.finished_at else "now"
        return (
            f"{OF_SYNC[self.status].word} {ended}, {wording.counted(self.changed, 'row')} changed"
        )


def strip(runs: Sequence[Run]) -> SafeString:
    """The last syncs, newest on the right. Height tells how they ended too, for colour cannot."""
    heights = {"bad": 20, "warn": 16, "idle": 6}
    bars = format_html_join(
        "",
        '<rect class="{}" x="{}" y="{}" width="4" height="{}" rx="1"><title>{}</title></rect>',
        (
            (run.tone, (STRIP_SYNCS - 1 - age) * 6, 20 - height, height, run.caption)
            for age, run in enumerate(runs)
            for height in [heights.get(run.tone, 11)]
        ),
    )
    failed = sum(run.tone == "bad" for run in runs)
    return format_html(
        '<svg class="chart" width="118" height="20" role="img" aria-label="{}">'
        '<path class="vacant" d="M0 18h118"/>{}</svg>',
        f"{failed} of {wording.counted(len(runs), 'recent sync')} failed",
        bars,
    )


def lane(glance: Glance, runs: Iterable[Run], now: datetime) -> SafeString:
    """A day of syncs, and the coming ones hollow. Of several in one slot, the worst is drawn."""

    def slot(moment: datetime) -> int:
        return max(0, int((moment - now + PAST) / (PAST + FUTURE) * _SLOTS))

    worst: dict[int, Run] = {}
    for run in sorted(runs, key=lambda run: _WORST_FIRST.index(run.tone)):
        worst.setdefault(slot(run.started_at or now), run)
    past = format_html_join(
        "",
        '<a href="/connections/{}/syncs/{}" tabindex="-1"><rect class="{}" x="{}" width="{}" y="5" '
        'height="14" rx="1"><title>{}</title></rect></a>',
        (
            (
                glance.name,
                run.id,
                run.tone,
                _share(first, _SLOTS),
                _share(width, _SLOTS),
                run.caption,
            )
            for first, run in sorted(worst.items())
            for width in [slot(run.finished_at or now) - first + 0.7]
        ),
    )
    slots = {slot(moment) for moment in islice(_coming(glance, now), 240)}
    coming = format_html_join(
        "",
        '<rect class="hollow" x="{}" width="{}" y="5.5" height="13" rx="1"/>',
        ((_share(each, _SLOTS), _share(0.6, _SLOTS)) for each in sorted(slots - worst.keys())),
    )
    return format_html(
        '<svg class="chart" width="100%" height="24" aria-hidden="true">{0}{1}'
        '<line class="now" x1="{2}" x2="{2}" y2="24"/></svg>',
        past,
        coming,
        _share(PAST / (PAST + FUTURE), 1),
    )


def rows_changed(name: str, runs: Sequence[Run]) -> SafeString:
    """A stacked bar for each sync, newest on the right."""
    most, slots = max(run.changed for run in runs) or 1, max(len(runs), CHART_SYNCS // 2)

    def stack(run: Run, x: str, width: str) -> Iterable[tuple[str, ...]]:
        top = 116.0
        for change in ("inserted", "updated", "deleted"):
            if count := getattr(run, change):
                height = max(2, count / most * 110)
                top -= height
                yield change, x, f"{top:.1f}", width, f"{height:.1f}"
        yield run.tone, x, "118", width, "4"

    width, rect = (
        _share(0.7, slots),
        '<rect class="{}" x="{}" y="{}" width="{}" height="{}"/>',
    )
    bars = format_html_join(
        "",
        '<a href="/connections/{}/syncs/{}" tabindex="-1"><title>{}</title>{}</a>',
        (
            (name, run.id, run.caption, format_html_join("", rect, stack(run, x, width)))
            for place, run in enumerate(reversed(runs))
            for x in [_share(place, slots)]
        ),
    )
    return format_html(
        '<svg class="chart" width="100%" height="122" aria-hidden="true">{}</svg>', bars
    )


def phases(sync: Sync, longest: float) -> SafeString:
    """Reading above loading, since they overlap: the one begins a sync and the other ends it."""
    seconds = {phase: sync.phases.get(phase, 0) for phase in ("discover", "read", "load")}
    read_until = seconds["discover"] + seconds["read"]
    load_from = max(sync.seconds - seconds["load"], 0)
    times = {"read": (0, read_until), "load": (load_from, sync.seconds)}
    return spans({phase: span for phase, span in times.items() if span[1] > span[0]}, longest)


def spans(times: Mapping[str, Sequence[float]], longest: float) -> SafeString:
    bars = format_html_join(
        "",
        '<rect class="{}" x="{}" width="{}" y="{}" height="7" rx="1"/>',
        (
            (phase, _share(min(began, longest * 0.995), longest), _share(length, longest), y)
            for phase, y in (("read", 0), ("load", 9))
            if phase in times
            for began, ended in [times[phase]]
            for length in [max(ended - began, longest * 0.005)]
        ),
    )
    label = ", ".join(f"{phase} {wording.duration(b - a)}" for phase, (a, b) in times.items())
    return format_html(
        '<svg class="chart" width="100%" height="16" role="img"><title>{}</title>{}</svg>',
        label or "nothing read",
        bars,
    )


def _coming(glance: Glance, now: datetime) -> Iterable[datetime]:
    moment = glance.scheduled_at
    while moment and moment < now + FUTURE:
        yield max(moment, now)
        moment = schedules.following(glance.every, glance.timezone, max(moment, now))


def _share(part: float, whole: float) -> str:
    return f"{part / (whole or 1):.2%}"
