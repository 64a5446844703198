"""Identical in rivers-dlt and rivers-sling. Imports nothing of either."""
