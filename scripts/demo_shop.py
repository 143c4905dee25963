"""Writes a small shop as CSV and Parquet files, with its configuration. Each run is a day later."""

import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

CONFIGURATION = """\
destinations:
  warehouse:
    service: duckdb
    config: {path: warehouse.duckdb}

connections:
  shop:
    service: files
    destination: warehouse
    config: {url: data/}
    tables:
      customers:
        primary_key: [id]
        columns: {email: hash, phone: block}
      orders:
        primary_key: [id]
"""
CITIES = ["Lagos", "Lisbon", "Montréal", "Osaka", "São Paulo"]
OPENING = datetime(2025, 1, 1, tzinfo=UTC)
ORDERS_A_DAY = 5_000


def customers(day: int) -> pa.Table:
    """Each day a few leave, a few join and a few move. From the second day they have a tier."""
    rows = [
        {
            "id": number,
            "name": f"Customer {number}",
            "email": f"customer{number}@example.com",
            "phone": f"+1 555 01{number % 100:02}",
            "city": CITIES[(number + (day if number % 40 == 0 else 0)) % len(CITIES)],
        }
        | ({"tier": "gold" if number % 25 == 0 else None} if day else {})
        for number in range(1 + 3 * day, 501 + 10 * day)
    ]
    return pa.Table.from_pylist(rows)


def orders(day: int) -> pa.Table:
    rows = [
        {
            "id": number,
            "customer_id": 1 + 3 * day + number * 7 % 500,
            "total": Decimal(number * 104_729 % 20_000) / 100,
            "placed_at": OPENING + timedelta(days=number / ORDERS_A_DAY),
        }
        for number in range(day * ORDERS_A_DAY, (day + 1) * ORDERS_A_DAY)
    ]
    return pa.Table.from_pylist(rows)


def main(folder: Path) -> None:
    order_files = folder / "data" / "orders"
    order_files.mkdir(parents=True, exist_ok=True)
    day = len(list(order_files.iterdir()))
    pyarrow.csv.write_csv(customers(day), folder / "data" / "customers.csv")
    pyarrow.parquet.write_table(orders(day), order_files / f"day-{day + 1}.parquet")
    if not day:
        (folder / "headrace.yaml").write_text(CONFIGURATION)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
