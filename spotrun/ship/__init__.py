"""Packing the code and the agent, and sending them over SSH."""
