"""A sweep as people and programs read it."""
