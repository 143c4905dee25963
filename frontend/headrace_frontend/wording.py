"""Times, durations and counts, as a person would say them."""

from datetime import datetime

from django.utils import timezone

from headrace.control import schedules

TASKS = {"verify": "Verification", "dry_run": "Dry run", "undo": "Undo", "erase": "Erasure"}
TRIGGERS = {
    "command": "a command",
    "schedule": "the schedule",
    "api": "the API",
    "airflow": "Airflow",
    "dashboard": "the dashboard",
    "verification": "a verification",
    "recovery": "the checks passing again",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 60:
        return f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def relative(moment: datetime) -> str:
    seconds = (timezone.now() - moment).total_seconds()
    minutes = round(abs(seconds) / 60)
    if abs(seconds) < 45:
        return "just now" if seconds >= 0 else "in under a minute"
    if minutes < 120:
        length = f"{minutes} min"
    elif minutes < 36 * 60:
        length = f"{round(minutes / 60)} h"
    else:
        length = counted(round(minutes / 1440), "day")
    return f"{length} ago" if seconds > 0 else f"in {length}"


def exact(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def clock(moment: datetime) -> str:
    return f"{moment:%a} {moment.day} {moment:%b, %H:%M %Z}"


def size(count: int) -> str:
    if count < 1e6:
        return "under 1 MB"
    return f"{count / 1e6:.0f} MB" if count < 1e9 else f"{count / 1e9:.1f} GB"


def frequency(every: str) -> str:
    if every == schedules.CONTINUOUS:
        return "Continuously"
    if not (length := schedules.interval(every)):
        return "Only when asked" if every == schedules.MANUAL else f"At {every}"
    minutes = int(length.total_seconds() // 60)
    count, unit = (minutes, "minute") if minutes % 60 else (minutes // 60, "hour")
    return f"Every {counted(count, unit).removeprefix('1 ')}"
