"""What the blocking client does where the asynchronous one needs its event loop."""

from collections.abc import Callable
from time import sleep
from typing import TYPE_CHECKING, Annotated, TypeVar

from .._results import OnProgress

if TYPE_CHECKING:
    from .client import Handoff

__all__ = ["Outcome", "folder_job", "off_loop", "sleep"]

T = TypeVar("T")
Outcome = Annotated[T, "not awaited"]


def off_loop(work: Callable[[], T]) -> T:
    return work()


def folder_job(client: "Handoff", job: Callable[["Handoff", OnProgress], T], on_progress: OnProgress | None) -> T:
    return job(client, on_progress or (lambda _: None))
