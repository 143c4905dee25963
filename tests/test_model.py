"""Random changes and crashes, against a plain model of what should have landed."""

import csv
import random
from decimal import Decimal

from tests.rig.project import At, crash
from tests.rig.warehouses import in_turn

ROUNDS = 7
TYPES = ("int", "numeric", "text")


class Model:
    """The source's rows by id. Each change is made here and handed on as SQL."""

    def __init__(self, rng):
        self.rng = rng
        self.types = {"a": "int", "b": "text"}
        self.rows = {}
        self.names = (f"c{number}" for number in range(1000))

    def value(self, type_):
        choices = {
            "int": [0, -5, 2**31 - 1],
            "numeric": [Decimal("1.25"), Decimal("-0.001"), 7],
            "text": ["x", "it's", "é\n"],
        }
        return self.rng.choice([*choices[type_], None])

    def change(self):
        edits = [self.insert] * 5 + [self.update] * 4 + [self.delete] * 3
        return self.rng.choice([*edits, self.add_column, self.drop_column, self.widen])()

    def insert(self):
        key = self.rng.choice([key for key in range(60) if key not in self.rows])
        self.rows[key] = {name: self.value(type_) for name, type_ in self.types.items()}
        stamp = self.rng.choice([None, key, 1000 - key])
        names = ", ".join(self.types)
        return f"INSERT INTO base (id, stamp, {names}) VALUES %s", (
            key,
            stamp,
            *self.rows[key].values(),
        )

    def update(self):
        if not self.rows:
            return self.insert()
        key, name = self.rng.choice(list(self.rows)), self.rng.choice(list(self.types))
        self.rows[key][name] = self.value(self.types[name])
        stamp = self.rng.choice(["stamp", "stamp + 1000", "NULL"])
        return f"UPDATE base SET {name} = %s, stamp = {stamp} WHERE id = {key}", self.rows[key][
            name
        ]

    def delete(self):
        key = self.rng.choice([*self.rows, -1])
        self.rows.pop(key, None)
        return "DELETE FROM base WHERE id = %s", key

    def add_column(self):
        name, type_ = next(self.names), self.rng.choice(TYPES)
        self.types[name], default = type_, self.value(type_)
        for row in self.rows.values():
            row[name] = default
        return f"ALTER TABLE base ADD {name} {type_} DEFAULT %s", default

    def drop_column(self):
        if len(self.types) == 1:
            return self.add_column()
        name = self.rng.choice(list(self.types))
        del self.types[name]
        for row in self.rows.values():
            del row[name]
        return (f"ALTER TABLE base DROP {name}",)

    def widen(self):
        name = self.rng.choice(list(self.types))
        self.types[name] = TYPES[min(TYPES.index(self.types[name]) + 1, 2)]
        return (f"ALTER TABLE base ALTER {name} TYPE {self.types[name]}",)

    def expected(self):
        return sorted((key, *map(plain, row.values())) for key, row in self.rows.items())


def plain(value):
    """Equal whatever type its column has come to have."""
    return f"{Decimal(value).normalize():f}" if isinstance(value, int | Decimal) else value


def in_postgres(source):
    source.sql("CREATE TABLE base (id int PRIMARY KEY, stamp int, a int, b text)")

    def publish(model, changes):
        source.sql("DROP VIEW IF EXISTS shown")
        for change in changes:
            source.sql(*change)
        source.sql("CREATE VIEW shown AS TABLE base")

    return publish


def in_files(data):
    def publish(model, changes):
        files = [[["id", *model.types]] for _ in range(3)]
        for key, row in model.rows.items():
            # Now and then a key moves to another file.
            files[(key + (model.rng.random() < 0.1)) % 3].append([key, *row.values()])
        for number, rows in enumerate(files):
            with (data / f"{number}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)

    return publish


METHODS = {
    "compare": {"base": {}},
    "cursor": {"base": {"cursor": "stamp"}},
    "keyless": {"base": {"primary_key": []}},
    "view": {"shown": {"primary_key": ["id"]}},
    "keyed files": {"base": {"pattern": "*.csv", "primary_key": ["id"]}},
    "keyless files": {"base": {"pattern": "*.csv"}},
}


@in_turn("method", *METHODS)
def test_the_copy_follows_the_model(source, data, project, warehouse, small_commits, method):
    model = Model(rng := random.Random(f"{method} {warehouse.service}"))
    [table], files = METHODS[method], "files" in method
    publish = in_files(data) if files else in_postgres(source)
    project.connect(data if files else source, warehouse, METHODS[method], config={"range_rows": 3})
    ever_landed, ever_columns = set(), set()
    publish(model, [model.insert() for _ in range(12)])

    for _ in range(ROUNDS):
        project.sync_with(At(rng.randint(1, 14), crash), full=rng.random() < 0.3)
        publish(model, [model.change() for _ in range(rng.randint(0, 8))])
        project.sync()

        landed = warehouse.rows(table, ", ".join(["id", *model.types]))
        assert [(key, *map(plain, values)) for key, *values in landed] == model.expected()
        ever_landed |= model.rows.keys()
        ever_columns |= model.types.keys()
        assert set(warehouse.values(table, "id", "TRUE")) >= ever_landed
        assert warehouse.columns(table).keys() >= ever_columns
        publish(model, [model.change() for _ in range(rng.randint(0, 8))])
