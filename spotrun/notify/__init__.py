"""Tells a webhook that a sweep has ended. It also runs in the agent."""
