"""Checking a JSON Schema that a stranger sent."""
