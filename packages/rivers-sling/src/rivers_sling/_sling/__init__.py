"""sling's quirks: its files, its processes and its log."""
