"""A stand-in for AWS on loopback: moto, plus instances that really run."""
