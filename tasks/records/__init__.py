"""Typed failures, notices and data checks. Only `reporting/` turns them into text."""
