"""The package reserved for the dashboard."""
