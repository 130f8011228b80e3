"""Strict records for what users write, with errors that name the file, the key and the nearest valid choice."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, create_model, field_validator

from detector.errors import UserError, brief, unknown


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _truth_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and "bool" not in str(cls.model_fields[str(info.field_name)].annotation):
            raise ValueError("true or false has no meaning here")
        return value


S = TypeVar("S", bound=Schema)


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def setting_of(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def parse(schema: type[S], values: object, where: str) -> S:
    """Validate a mapping. `where` opens the message, as in "model.yaml: node 'p3'"."""
    if not isinstance(values, Mapping):
        raise UserError(f"{where}: expected `key: value` settings, but found {brief(values)}.")
    keys = [field.alias or name for name, field in schema.model_fields.items()]
    for key in values:
        if key not in keys and schema.model_config.get("extra") == "forbid":
            raise UserError(f"{where}: {unknown('key', key, keys)}")
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
    key = error["loc"][0]
    if error["type"] == "missing" and len(error["loc"]) == 1:
        raise UserError(f"{where}: '{key}' is required.")
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", error["msg"])
        raise UserError(f"{where}: {unknown(str(key), error['input'], choices)}")
    reason = error["msg"].removeprefix("Value error, ")
    raise UserError(f"{where}: '{key}' cannot be {brief(error['input'])}: {reason[0].lower()}{reason[1:]}.")


@functools.cache
def options_of(constructor: Callable[..., Any]) -> type[Schema]:
    """A block's YAML settings are the keyword-only arguments of its constructor."""
    hints = get_type_hints(constructor, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if argument.default is argument.empty else argument.default)
        for name, argument in inspect.signature(constructor).parameters.items()
        if argument.kind is argument.KEYWORD_ONLY
    }
    return create_model("Options", __base__=Schema, **fields)
