"""The spec's defaults that an agent needs too. It has no pydantic, so it cannot use the model."""

DEFAULT_MAX_INSTANCES = 4
