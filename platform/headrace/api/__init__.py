"""The REST API: Fivetran's wire format, and our own additions beside it."""
