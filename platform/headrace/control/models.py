"""The control database."""

from django.db import models
from django.utils import timezone


class Configured(models.Model):
    name = models.CharField(max_length=63, unique=True)
    service = models.CharField(max_length=63)
    config = models.JSONField(default=dict, help_text="The settings that are not secret.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        abstract = True
        ordering = ["id"]


class Destination(Configured):
    hash_key = models.BinaryField(help_text="Encrypted. Shared, so that hashed columns join.")


class Connection(Configured):
    destination = models.ForeignKey(Destination, models.PROTECT, related_name="connections")
    schema = models.TextField(blank=True, help_text="Blank for the connection's own name.")
    method = models.CharField(max_length=16, default="auto")
    owner = models.TextField(blank=True)


class Credential(models.Model):
    """One secret setting of a destination or of a connection."""

    destination = models.ForeignKey(
        Destination, models.CASCADE, null=True, related_name="credentials"
    )
    connection = models.ForeignKey(
        Connection, models.CASCADE, null=True, related_name="credentials"
    )
    setting = models.CharField(max_length=63)
    sealed = models.BinaryField()
    variable = models.TextField(blank=True, help_text="The environment variable it came from.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["destination", "setting"], name="once_a_destination"),
            models.UniqueConstraint(fields=["connection", "setting"], name="once_a_connection"),
        ]


class Schedule(models.Model):
    connection = models.OneToOneField(Connection, models.CASCADE, related_name="schedule")
    every = models.TextField(help_text="An interval, a cron line, or `manual`.")
    timezone = models.CharField(max_length=63, default="UTC")


class TableChoice(models.Model):
    connection = models.ForeignKey(Connection, models.CASCADE, related_name="tables")
    name = models.TextField(help_text="A table's name, or a pattern.")
    enabled = models.BooleanField(default=True)
    settings = models.JSONField(default=dict)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["connection", "name"], name="once_a_table")]


class ColumnChoice(models.Model):
    table = models.ForeignKey(TableChoice, models.CASCADE, related_name="columns")
    name = models.TextField(help_text="A column's name, or a pattern.")
    rule = models.CharField(max_length=16)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["table", "name"], name="once_a_column")]


class Lease(models.Model):
    """The right to sync a connection, for as long as its holder keeps renewing it."""

    connection = models.OneToOneField(Connection, models.CASCADE, primary_key=True)
    token = models.CharField(max_length=32)
    machine = models.TextField()
    process = models.IntegerField()
    expires_at = models.DateTimeField()


class Sync(models.Model):
    RUNNING = "running"

    connection = models.ForeignKey(Connection, models.CASCADE, related_name="syncs")
    status = models.CharField(max_length=16, default=RUNNING)
    started_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)
    warnings = models.JSONField(default=list)
    tables = models.JSONField(default=dict, help_text="The counts of rows, by table.")

    @property
    def seconds(self) -> float:
        return ((self.finished_at or timezone.now()) - self.started_at).total_seconds()


class LogLine(models.Model):
    sync = models.ForeignKey(Sync, models.CASCADE, related_name="lines")
    at = models.DateTimeField(default=timezone.now)
    level = models.CharField(max_length=16)
    message = models.TextField()

    class Meta:
        ordering = ["id"]
