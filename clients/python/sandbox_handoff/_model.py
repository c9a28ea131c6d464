from typing import Any

from pydantic import BaseModel, ConfigDict


def camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


class Model(BaseModel):
    """An answer. Fields that a later service adds are kept in `model_extra`."""

    model_config = ConfigDict(alias_generator=camel, populate_by_name=True, extra="allow", defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        """The JSON that the service sent."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)
