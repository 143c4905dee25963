"""What the API refuses of an upload. The commands are in test_watching."""

import base64
import io
import json

import pytest
from django.test import Client

from headrace.control import accounts, uploads
from headrace.control.audit import HEADRACE
from headrace.control.models import AuditEvent, Connection


@pytest.fixture
def put(project, data, duck):
    """As an editor."""
    project.connect(data, duck).apply("--no-checks")
    key, secret = accounts.create_key(HEADRACE, "script", "editor")
    login = {"Authorization": f"Basic {base64.b64encode(f'{key.key}:{secret}'.encode()).decode()}"}

    def send(path, body=b"id\n1\n", length=None):
        sent = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(length or len(body))}
        answer = Client().generic("PUT", f"/v1/connections/{path}", headers=login, **sent)
        return answer.status_code, json.loads(answer.content)["message"]

    return send


def test_an_editor_writes_only_among_the_uploads(put, data):
    for path, status, said in (
        ("shop/uploads/t.csv", 409, "does not read uploads"),
        ("new/uploads/t.csv", 404, "give a destination"),
        ("new/uploads/t.csv?destination=warehuose", 404, "Did you mean `warehouse`?"),
        ("shop/uploads/t.csv?destination=other", 409, "lands in `warehouse`"),
        ("new/uploads/t.py?destination=warehouse", 400, "cannot be read"),
        ("new/uploads/..%2Ft.csv?destination=warehouse", 404, "no such endpoint"),
    ):
        answer = put(path)
        assert (answer[0], said in answer[1]) == (status, True), answer
    assert (Connection.objects.count(), list(data.iterdir()), uploads.root().exists()) == (
        1,
        [],
        False,
    )

    assert put("new/uploads/t.csv?destination=warehouse")[0] == 200
    assert Connection.objects.get(name="new").schedule.paused
    trail = AuditEvent.objects.filter(actor__endswith="(script)").values_list("action", "subject")
    assert set(trail) == {("upload", "file t.csv"), ("create", "connection new")}


def test_a_file_is_replaced_only_by_a_whole_one(put):
    put("new/uploads/t.csv?destination=warehouse", b"id\n1\n2\n")
    assert "did not arrive whole" in put("new/uploads/t.csv", b"id\n1\n", length=9)[1]
    assert "is over 2 GB" in put("new/uploads/t.csv", length=uploads.MOST_BYTES + 1)[1]
    kept = {file.name: file.read_bytes() for file in uploads.root().glob("*/*")}
    assert kept == {".keep": b"", "t.csv": b"id\n1\n2\n"}
