"""The sources that ship with Headrace."""
