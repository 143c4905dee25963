"""The destinations that ship with Headrace."""
