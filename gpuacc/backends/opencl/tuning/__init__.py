"""Searches for the fastest schedules on a device, and keeps what it finds."""
