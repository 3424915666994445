"""Readers for tables and hub data sets, and sampling."""
