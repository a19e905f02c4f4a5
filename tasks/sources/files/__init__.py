"""Parsing of user-supplied tables: file formats, header detection, and date and number cells."""
