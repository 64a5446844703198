"""What to load, as frozen values."""
