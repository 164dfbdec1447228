"""The `notify` key."""

from spotrun.spec.fields import VariableName

NotifyKey = VariableName
