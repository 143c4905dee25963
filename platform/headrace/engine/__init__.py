"""One sync, from discovery to checkpoint. Knows no Django and no particular service."""
