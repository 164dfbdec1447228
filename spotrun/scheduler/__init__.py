"""Deciding what to rent and end, and acting on it."""
