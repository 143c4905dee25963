"""What database sources share: finding change by comparing key ranges."""

from headrace_connectors.sql.scan import Scan
from headrace_connectors.sql.source import SqlSource

__all__ = ["Scan", "SqlSource"]
