"""Parses other people's tables: cells, then layout, then the meaning of columns and rows."""
