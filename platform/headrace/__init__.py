"""Headrace keeps a warehouse's copy of your databases and files right."""
