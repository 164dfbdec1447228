"""From a spec to its trials."""
