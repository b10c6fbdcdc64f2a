"""Opening, importing, listing and comparing runs."""
