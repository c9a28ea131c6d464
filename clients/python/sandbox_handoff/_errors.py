from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class HandoffError(Exception):
    """A refusal by the service, or a failure of the client. `code` is stable, so nobody parses messages."""

    def __init__(self, code: str, message: str, details: dict[str, Any] | None = None, status: int | None = None):
        # Passing all four on lets the error be pickled, as process pools and task queues do.
        super().__init__(code, message, details, status)
        self.code = code
        self.message = message
        self.details = details or {}
        self.status = status

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def if_found(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except HandoffError as error:
        if error.code.endswith(("_not_found", "_pruned")):
            return None
        raise


def is_damage(error: HandoffError) -> bool:
    return error.code in ("content_missing", "content_corrupt")
