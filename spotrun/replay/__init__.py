"""Recorded spot availability, played through the real policy on a virtual clock."""
