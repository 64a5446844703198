"""dlt's quirks, and every use of its private names."""
