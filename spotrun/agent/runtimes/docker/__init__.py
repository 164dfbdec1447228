"""The runtime for a spec with `container`."""
