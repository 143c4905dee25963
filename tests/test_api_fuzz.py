"""Schemathesis, seeded, against the OpenAPI file: no 500, and no answer off its schema."""

import subprocess
import sys
from pathlib import Path

# Known ids take the requests past the 404s.
CONFIGURATION = """
[parameters]
"path.connection_id" = "shop"
"path.name" = "shop"
"path.schema" = "shop"
"path.table" = "t"
"path.column" = "v"
"""
CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


def test_generated_requests_find_no_fault(service, data, duck):
    (data / "t.csv").write_text("v\n1\n")
    service.connect(data, duck)
    service.client.sync("shop", wait=True)
    (service.folder / "schemathesis.toml").write_text(CONFIGURATION)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{service.url}/v1/openapi.json",
    ]
    command += ["--auth", ":".join(service.key), "--checks", CHECKS, "--seed", "1"]
    command += ["--phases", "fuzzing", "--max-examples", "7", "--generation-database", "none"]
    # These would take the connection, or the key, from under the rest. Nothing generated names a
    # real service, so no request makes the server connect anywhere.
    for operation in (
        "one_connection_delete",
        "one_key_delete",
        "apply_post",
        "channels_post",
        "connector_types_post",
    ):
        command += ["--exclude-operation-id", operation]
    result = subprocess.run(command, cwd=service.folder, capture_output=True, text=True)
    assert (result.returncode, "Traceback" in service.log()) == (0, False), result.stdout
