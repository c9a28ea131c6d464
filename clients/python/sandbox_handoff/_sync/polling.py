# Generated from _async/polling.py by `npm run generate:python`. Do not edit.
"""The groups whose extra method repeats one route."""

from collections.abc import Callable, Iterator

from typing_extensions import Unpack

from .._wire import POLL_SECONDS
from ..models import DrainReport, Event
from ..params import DrainEnvironmentRequest
from . import endpoints


class Events(endpoints.Events):
    def follow(
        self, *, cursor: str | None = None, workspace: str | None = None, operation: str | None = None
    ) -> Iterator[Event]:
        """Each event once and in order, across lost connections. A `cursor` of "now" skips the past."""
        # The first request does not wait, so "now" is pinned before a resend could move it.
        wait = 0
        while True:
            page = self.page(cursor=cursor, workspace=workspace, operation=operation, wait=wait)
            yield from page.items
            cursor, wait = page.next_cursor or cursor, POLL_SECONDS


class Environments(endpoints.Environments):
    def drain(
        self,
        environment: str,
        *,
        on_pass: Callable[[DrainReport], object] | None = None,
        **request: Unpack[DrainEnvironmentRequest],
    ) -> DrainReport:
        """Repeats passes until no sandbox is busy. `moved` and the lists of names cover all of them."""
        report = self.drain_once(environment, **request)
        while report.busy and not report.dry_run:
            if on_pass:
                on_pass(report)
            before, report = report, self.drain_once(environment, **request)
            report.moved = before.moved + report.moved
            report.workspaces = list(dict.fromkeys(before.workspaces + report.workspaces))
            report.stale_approvals = list(dict.fromkeys(before.stale_approvals + report.stale_approvals))
            report.pointed = before.pointed + report.pointed
            report.stale = list({each.operation: each for each in before.stale + report.stale}.values())
        return report
