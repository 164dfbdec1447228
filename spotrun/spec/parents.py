"""The `from` key, which chooses trials of an earlier sweep to go on from."""

from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from spotrun.spec.fields import Count, Mistake, Section, Text


def _ids(written: object) -> object:
    ids = written if isinstance(written, list) else [written]
    return [str(each) if type(each) is int else each for each in ids]


_TrialIds = Annotated[
    list[Text], BeforeValidator(_ids), WithJsonSchema({"type": ["array", "string", "integer"]})
]


class From(Section):
    sweep: Text
    """The earlier sweep's name or id."""
    best: Count | None = None
    """Take its best trials, or with `repeat` its best combinations. The default is 1."""
    trials: _TrialIds = Field(default_factory=list)
    """Take these trials, in place of the best."""
    continues: bool = Field(False, alias="continue")
    """Start each new trial from its parent's checkpoint."""

    @model_validator(mode="after")
    def _chosen_one_way(self) -> "From":
        if self.best and self.trials:
            raise Mistake("does not go with `best`. Keep one of them.", "trials")
        if "trials" in self.model_fields_set and not self.trials:
            raise Mistake("names no trial. List at least one, as in [0007].", "trials")
        return self


def _long_form(written: object) -> object:
    return {"sweep": written} if isinstance(written, str) else written


FromKey = Annotated[
    From,
    BeforeValidator(_long_form),
    WithJsonSchema(From.model_json_schema() | {"type": ["object", "string"]}),
]
