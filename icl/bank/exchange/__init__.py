"""Pools and labels in and out: sheets, tables and the files of other annotation tools."""
