"""Notifications: which events need attention, the outbox that remembers them, and their delivery."""
