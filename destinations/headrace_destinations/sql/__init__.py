"""The one loader, for every warehouse that speaks SQL."""

from headrace_destinations.sql.dialect import Dialect
from headrace_destinations.sql.warehouse import SqlWarehouse

__all__ = ["Dialect", "SqlWarehouse"]
