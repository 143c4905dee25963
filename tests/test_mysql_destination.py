"""MySQL as a destination, on a real MariaDB whose defaults are all awkward."""

import json
import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import FixData, Kind, Type, registry, types
from headrace.contract.catalogue import listing
from headrace.contract.destination import Shape
from headrace.contract.testkit.destination import writing
from headrace.engine.job import Step
from tests.rig.project import At
from tests.rig.syncs import CHANGED, CHANGES, ITEMS, FencedLast, Syncs, bookkeeping


class TestSyncs(Syncs, FencedLast):
    unheld_floats = ("nan", "inf", "-0")

    @pytest.fixture
    def warehouse(self, maria):
        return maria


@pytest.fixture
def destination(maria):
    service = registry.destination_class("mysql")
    return service(service.settings_class(**maria.config))


@contextmanager
def line_to(maria):
    """A relay that lists what it passes on. It drops the line once the server has done the
    statement numbered `cut`, before the answer gets back."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            def answers():
                with suppress(OSError):
                    while (data := server.recv(1 << 16)) and len(line.sent) != line.cut:
                        self.request.sendall(data)
                    self.request.shutdown(socket.SHUT_RDWR)

            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                threading.Thread(target=answers, daemon=True).start()
                while data := self.request.recv(1 << 20):
                    line.sent.append(data[5:])
                    server.sendall(data)
                server.shutdown(socket.SHUT_RDWR)

    port = maria.config["port"]
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as line:
        line.sent, line.cut = [], None
        maria.config |= {"port": line.server_address[1], "tls": "off"}
        threading.Thread(target=line.serve_forever, args=(0.01,)).start()
        try:
            yield line
        finally:
            line.shutdown()


def test_a_sync_cut_off_after_any_lasting_step_is_put_right_by_the_next(source, project, maria):
    def changed(name, cut=None):
        source.sql(f"DROP TABLE IF EXISTS t; {ITEMS}")
        project.connections.clear()
        project.connect(source, maria, name=name).apply("--no-checks")
        project.run("sync", name)
        source.sql(CHANGES)
        line.sent, line.cut = [], cut
        return project.run("sync", name).exit_code

    with line_to(maria) as line:
        assert changed("shop") == 0
        lasting = rb"COMMIT|(ALTER TABLE|UPDATE) `shop`"
        cuts = [n for n, each in enumerate(line.sent, 1) if re.match(lasting, each)]
        assert len(cuts) > 6
        for cut in cuts:
            name = f"shop{cut}"
            assert changed(name, cut) == (cut != cuts[-1])  # the last only notes the sync's time
            line.cut = None
            assert project.run("sync", name).exit_code == 0
            assert maria.sql(f"SELECT id, t, r, _deleted FROM {name}.t ORDER BY id") == CHANGED
            columns = [column for column, *_ in maria.sql(f"SHOW COLUMNS FROM {name}.t")]
            assert columns == ["id", "t", "s", "order", "_synced_at", "_deleted", "r"]
    assert bookkeeping(maria) == {"tables", "alterations", "synced", "before"}


def test_views_grants_and_readers_survive_a_full_sync_and_a_wider_column(source, project, maria):
    source.sql(ITEMS)
    project.connect(source, maria).sync()
    maria.sql("CREATE VIEW mine AS SELECT t FROM shop.t WHERE id = 1")
    reader = maria.database.user("GRANT SELECT ON shop.t TO {}")["user"]
    source.sql("UPDATE t SET t = 11")
    meanwhile = []
    look = At(1, lambda: meanwhile.extend(maria.sql("SELECT * FROM mine")), Step.APPLIED)
    assert project.sync_with(look, full=True).errors == []
    source.sql("ALTER TABLE t ALTER t TYPE text USING 'x'")
    project.sync()
    assert (meanwhile, maria.sql("SELECT * FROM mine")) == ([(10,)], [("x",)])
    assert "SELECT ON `shop`.`t`" in str(maria.sql(f"SHOW GRANTS FOR {reader}"))


def test_a_change_of_type_that_is_refused_holds_up_no_other_table(source, project, maria):
    source.sql(f"{ITEMS}; CREATE TABLE u AS SELECT 1 AS id")
    project.connect(source, maria).sync()
    maria.sql("ALTER TABLE shop.t ADD UNIQUE mine (t, id)")
    source.sql(CHANGES)
    for column in ("a", "b"):
        source.sql(f"ALTER TABLE u ADD {column} int DEFAULT 1")
        assert "A column of shop.t is changing its type" in project.attempt().error
        assert (maria.values("t", "t"), maria.values("u", column)) == ([10, 20, 30], [1])
    maria.sql("DROP INDEX mine ON shop.t")
    project.sync()
    assert maria.rows("t", "id, t, r, _deleted", "TRUE") == CHANGED


def test_a_key_of_many_long_columns_is_indexed(source, project, maria):
    source.sql("CREATE TABLE t AS SELECT g a, g b, g c, g d, 'x' e FROM gen_random_uuid() g")
    project.connect(source, maria, {"t": {"primary_key": list("abcde")}}).sync()
    assert [column for _, _, _, _, column, *_ in maria.sql("SHOW INDEX FROM shop.t")] == [*"abcde"]


def test_a_late_rule_empties_no_value_that_is_too_long_to_spell(source, project, maria):
    source.sql(f"{ITEMS}; ALTER TABLE t ADD raw bytea DEFAULT repeat('x', 20000)::bytea")
    project.connect(source, maria).sync()
    [(limit,)] = maria.sql("SELECT @@max_allowed_packet")
    try:
        maria.sql("SET GLOBAL max_allowed_packet = 32768")
        project.connect(source, maria, {"t": {"columns": {"s": "block"}}})
        assert "max_allowed_packet" in project.attempt("--yes").error
    finally:
        maria.sql(f"SET GLOBAL max_allowed_packet = {limit}")
    assert maria.values("t", "length(raw)") == [20000] * 3


def test_a_decimal_with_over_thirty_places_is_rescued(source, project, maria):
    fine = "0." + "1" * 31
    source.sql("CREATE TABLE t (id int PRIMARY KEY, bare numeric, declared numeric(38, 35))")
    source.sql("INSERT INTO t VALUES (1, %s, 0.5), (2, %s, %s)", "9" * 35, fine, fine)
    project.connect(source, maria).sync()
    held, (*cells, rescued) = maria.rows("t", "bare, declared, _rescued")
    assert held == (Decimal("9" * 35), Decimal("0.5"), None)
    assert cells == [None, None]
    assert json.loads(rescued) == {"bare": fine, "declared": f"{fine}0000"}


def test_a_value_that_the_server_would_round_is_refused(destination):
    shape = Shape({"id": types.INTEGER, "v": Type(Kind.DECIMAL, 5, 1)}, ("id",))
    with pytest.raises(FixData, match="would have changed"), writing(destination, shape) as writer:
        writer.load_first(pa.table({"id": [1], "v": ["1.25"]}).to_reader, distinct=True)


def test_what_a_cast_would_bend_does_not_convert(destination):
    shape = Shape({"id": types.INTEGER, "v": types.TEXT}, ("id",))
    with writing(destination, shape) as writer:
        writer.load_first(pa.table({"id": [0], "v": ["a "]}).to_reader, distinct=True)
        assert not writer.converts("v", types.TEXT, types.UUID)
        assert not any(writer.converts("id", types.INTEGER, t) for t in (types.BINARY, types.TIME))


def test_a_value_over_the_size_limit_holds_its_table(source, project, maria):
    source.sql(ITEMS)
    project.connect(source, maria).sync()
    [(limit,)] = maria.sql("SELECT @@max_allowed_packet")
    source.sql(f"UPDATE t SET s = CASE id WHEN 1 THEN repeat('x', {limit}) END")
    assert "max_allowed_packet" in project.attempt().error
    assert maria.values("t", "s") == ["a", "b", "c"]


def test_each_cure_is_the_grant_that_is_needed(source, project, maria):
    source.sql(ITEMS)
    maria.config = maria.database.user(f"GRANT SELECT ON {maria.database.name}.* TO {{}}")
    project.connect(source, maria).apply("--no-checks")
    for command in (("check", "warehouse"), ("check", "shop")):
        assert maria.databases() == []
        said = " ".join(project.run(*command).output.split())
        maria.sql(re.search("GRANT .*?;", said)[0])
    assert "Match tables and columns The destination: " in said
    project.do("check", "shop")
    project.sync()


def test_the_guides_sql_makes_a_user_that_can_sync(source, project, maria):
    user = f"for_{maria.database.name}"
    for script in re.findall("```sql(.*?)```", listing("destination", "mysql").guide, re.DOTALL):
        named = script.replace("{{database|sql_name}}", maria.database.name)
        maria.sql(named.replace("{{user|sql_name}}", user).replace("`crm`", "`shop`").strip())
    maria.config = maria.database.config(user=user, password="choose one")
    source.sql(ITEMS)
    project.connect(source, maria).apply()
    project.sync()
    source.sql(CHANGES)
    assert project.sync().counts("t") == (1, 2, 1)


def test_the_servers_own_databases_are_left_alone(source, project, maria):
    source.sql(ITEMS)
    maria.config = maria.database.config()
    synced = project.connect(source, maria, name="mysql").attempt(name="mysql")
    assert ("is the server's own" in synced.error, "t" in maria.tables("mysql")) == (True, False)
