"""What instances cost, and which trial each cent belongs to."""
