# Generated from OpenAPI by `npm run generate:python`. Do not edit.

from __future__ import annotations

from collections.abc import Generator
from typing import Literal

from typing_extensions import Unpack

from .. import models, params
from .._wire import POLL_SECONDS, Call, Page, Source, file_route, key_for, segment, source_route
from .connection import Connection, Content, Group, Listing


class Workspaces(Group):
    def list(self, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Workspace]:
        """List workspaces. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api, Call("GET", "/v1/workspaces", query={"cursor": cursor, "limit": limit}), Page[models.Workspace]
        )

    def get(self, workspace: str) -> models.Workspace:
        """Read a workspace's head and settings. Needs the role reader, agent, approver or operator."""
        return self._api.model(Call("GET", f"/v1/workspaces/{segment(workspace)}"), models.Workspace)

    def set(self, workspace: str, **request: Unpack[params.SetWorkspaceRequest]) -> models.Workspace:
        """Create a workspace or change its settings. Needs the role operator."""
        return self._api.model(
            Call("PUT", f"/v1/workspaces/{segment(workspace)}", json=request, repeatable=True), models.Workspace
        )

    def delete(self, workspace: str) -> models.Deletion:
        """Delete a workspace with its history and sandboxes; an agent only a fork that holds nobody else's
        work. Needs the role agent or operator."""
        return self._api.model(Call("DELETE", f"/v1/workspaces/{segment(workspace)}"), models.Deletion)

    def fork(self, workspace: str, **request: Unpack[params.ForkWorkspaceRequest]) -> models.Workspace:
        """Start a new workspace from a version. Needs the role agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/workspaces/{segment(workspace)}/forks", json=request), models.Workspace
        )

    def versions(
        self,
        workspace: str,
        *,
        cursor: str | None = None,
        limit: int | None = None,
        path: str | None = None,
        commands: bool | None = None,
    ) -> Listing[models.ListedVersion]:
        """List versions, newest first. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                f"/v1/workspaces/{segment(workspace)}/versions",
                query={"cursor": cursor, "limit": limit, "path": path, "commands": commands},
            ),
            Page[models.ListedVersion],
        )

    def version(self, workspace: str, version: int | str = "head") -> models.Version:
        """Read a version. Needs the role reader, agent, approver or operator."""
        return self._api.model(
            Call("GET", f"/v1/workspaces/{segment(workspace)}/versions/{segment(version)}"), models.Version
        )

    def carried(
        self, workspace: str, *, cursor: str | None = None, limit: int | None = None
    ) -> Listing[models.CarriedCopy]:
        """List each task's stored copy of its carried paths. Needs the role reader, agent, approver or
        operator."""
        return Listing(
            self._api,
            Call("GET", f"/v1/workspaces/{segment(workspace)}/carried", query={"cursor": cursor, "limit": limit}),
            Page[models.CarriedCopy],
        )

    def discard_carried(self, workspace: str, task: str = "main") -> models.Discarded:
        """Discard a task's carried paths and release its sandbox, so that it starts clean. Needs the role
        operator."""
        return self._api.model(
            Call("DELETE", f"/v1/workspaces/{segment(workspace)}/carried/{segment(task)}"), models.Discarded
        )

    def preview_merge(self, workspace: str, from_: str, *, version: int | str | None = None) -> models.MergePreview:
        """Say what a merge from a fork would change and what would conflict; this changes nothing. Needs the
        role reader, agent, approver or operator."""
        return self._api.model(
            Call("GET", f"/v1/workspaces/{segment(workspace)}/merge", query={"from": from_, "version": version}),
            models.MergePreview,
        )

    def diff_from(
        self,
        workspace: str,
        from_: str,
        *,
        version: int | str | None = None,
        path: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        patch: bool | None = None,
    ) -> Listing[models.DiffEntry]:
        """List what a fork has changed since the merge base. Needs the role reader, agent, approver or
        operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                f"/v1/workspaces/{segment(workspace)}/merge/diff",
                query={
                    "from": from_,
                    "version": version,
                    "path": path,
                    "cursor": cursor,
                    "limit": limit,
                    "patch": patch,
                },
            ),
            Page[models.DiffEntry],
        )


class Tags(Group):
    def list(self, workspace: str, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Tag]:
        """List tags, by name. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call("GET", f"/v1/workspaces/{segment(workspace)}/tags", query={"cursor": cursor, "limit": limit}),
            Page[models.Tag],
        )

    def set(self, workspace: str, tag: str, **request: Unpack[params.SetTagRequest]) -> models.Tag:
        """Name a version, and keep it from retention. Needs the role agent or operator."""
        return self._api.model(
            Call(
                "PUT",
                f"/v1/workspaces/{segment(workspace)}/tags/{segment(tag)}",
                json=request,
                repeatable=isinstance(request.get("version"), int),
            ),
            models.Tag,
        )

    def delete(self, workspace: str, tag: str) -> models.Tag:
        """Remove a tag; retention may then remove its version. Needs the role agent or operator."""
        return self._api.model(Call("DELETE", f"/v1/workspaces/{segment(workspace)}/tags/{segment(tag)}"), models.Tag)


class Files(Group):
    def import_archive(
        self,
        workspace: str,
        content: Content,
        *,
        task: str | None = None,
        require_approval: bool | None = None,
        overwrite: bool | None = None,
        base_version: int | str | None = None,
        wait: float | None = None,
        mode: Literal["overlay", "replace"] | None = None,
        prefix: str | None = None,
        idempotency_key: str | None = None,
    ) -> models.Operation:
        """Import a zip or a tar (plain, gzip, zstd, xz or bzip2), creating the workspace if need be. Needs the
        role agent or operator."""
        return self._api.model(
            Call(
                "POST",
                f"/v1/workspaces/{segment(workspace)}/imports",
                query={
                    "task": task,
                    "requireApproval": require_approval,
                    "overwrite": overwrite,
                    "baseVersion": base_version,
                    "wait": wait,
                    "mode": mode,
                    "prefix": prefix,
                },
                idempotency_key=key_for(idempotency_key),
            ),
            models.Operation,
            content,
        )

    def upload(
        self,
        workspace: str,
        path: str,
        content: Content,
        *,
        task: str | None = None,
        require_approval: bool | None = None,
        overwrite: bool | None = None,
        base_version: int | str | None = None,
        wait: float | None = None,
        executable: bool | None = None,
        idempotency_key: str | None = None,
    ) -> models.Operation:
        """Import one file of any size, creating the workspace if need be. Needs the role agent or operator."""
        return self._api.model(
            Call(
                "PUT",
                f"/v1/workspaces/{segment(workspace)}/files/{file_route(path)}",
                query={
                    "task": task,
                    "requireApproval": require_approval,
                    "overwrite": overwrite,
                    "baseVersion": base_version,
                    "wait": wait,
                    "executable": executable,
                },
                idempotency_key=key_for(idempotency_key),
            ),
            models.Operation,
            content,
        )

    def list(
        self,
        source: Source,
        *,
        path: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        recursive: bool | None = None,
        glob: str | None = None,
    ) -> Listing[models.TreeEntry]:
        """List a folder, or everything below it. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                f"{source_route(source)}/tree",
                query={"path": path, "cursor": cursor, "limit": limit, "recursive": recursive, "glob": glob},
            ),
            Page[models.TreeEntry],
        )

    def search(
        self,
        source: Source,
        pattern: str,
        *,
        regex: bool | None = None,
        ignore_case: bool | None = None,
        glob: str | None = None,
        path: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Match]:
        """List the lines of text files that match a pattern. Needs the role reader, agent, approver or
        operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                f"{source_route(source)}/search",
                query={
                    "pattern": pattern,
                    "regex": regex,
                    "ignoreCase": ignore_case,
                    "glob": glob,
                    "path": path,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Match],
        )

    def diff(
        self,
        source: Source,
        *,
        from_: int | str | None = None,
        path: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        patch: bool | None = None,
        git_as_one: bool | None = None,
    ) -> Listing[models.DiffEntry]:
        """List the paths that differ from another version. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                f"{source_route(source)}/diff",
                query={
                    "from": from_,
                    "path": path,
                    "cursor": cursor,
                    "limit": limit,
                    "patch": patch,
                    "gitAsOne": git_as_one,
                },
            ),
            Page[models.DiffEntry],
        )

    def link(self, **request: Unpack[params.CreateLinkRequest]) -> models.Link:
        """Make an expiring link to one file of one version. Needs the role reader, agent, approver or
        operator."""
        return self._api.model(Call("POST", "/v1/links", json=request, repeatable=True), models.Link)


class Operations(Group):
    def submit(
        self,
        workspace: str,
        request: params.OperationRequest,
        *,
        wait: float | None = None,
        idempotency_key: str | None = None,
    ) -> models.Operation:
        """Submit an operation, creating the workspace if need be. Needs the role agent or operator."""
        return self._api.model(
            Call(
                "POST",
                f"/v1/workspaces/{segment(workspace)}/operations",
                query={"wait": wait},
                json=request,
                idempotency_key=key_for(idempotency_key),
            ),
            models.Operation,
        )

    def list(
        self,
        *,
        workspace: str | None = None,
        task: str | None = None,
        state: Literal[
            "queued",
            "awaiting_approval",
            "preparing",
            "running",
            "exporting",
            "held",
            "completed",
            "failed",
            "cancelled",
            "rejected",
            "expired",
            "stale",
            "abandoned",
            "superseded",
        ]
        | None = None,
        salvage: bool | None = None,
        blocked: bool | None = None,
        workspace_contains: str | None = None,
        task_contains: str | None = None,
        brief: bool | None = None,
        tenant: str | None = None,
        all_tenants: bool | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Operation]:
        """List operations, newest first. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                "/v1/operations",
                query={
                    "workspace": workspace,
                    "task": task,
                    "state": state,
                    "salvage": salvage,
                    "blocked": blocked,
                    "workspaceContains": workspace_contains,
                    "taskContains": task_contains,
                    "brief": brief,
                    "tenant": tenant,
                    "allTenants": all_tenants,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Operation],
        )

    def approvals(self, *, cursor: str | None = None, limit: int | None = None) -> models.ApprovalPage:
        """List and count the operations that approval, soonest to expire first and without their
        content. Needs the role reader, agent, approver or operator."""
        return self._api.model(
            Call("GET", "/v1/approvals", query={"cursor": cursor, "limit": limit}), models.ApprovalPage
        )

    def get(
        self, id: str, *, wait: float | None = None, until: Literal["settled", "ended"] | None = None
    ) -> models.Operation:
        """Read an operation, or wait until it has ended or needs a person. Needs the role reader, agent,
        approver or operator."""
        return self._api.model(
            Call("GET", f"/v1/operations/{segment(id)}", query={"wait": wait, "until": until}), models.Operation
        )

    def log_page(
        self,
        id: str,
        *,
        stdout: int | None = None,
        stderr: int | None = None,
        encoding: Literal["utf8", "base64"] | None = None,
        wait: float | None = None,
    ) -> models.LogPage:
        """Read the log from byte offsets, or wait for more of it. Needs the role reader, agent, approver or
        operator."""
        return self._api.model(
            Call(
                "GET",
                f"/v1/operations/{segment(id)}/logs",
                query={"stdout": stdout, "stderr": stderr, "encoding": encoding, "wait": wait},
            ),
            models.LogPage,
        )

    def checks(self, id: str, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Availability]:
        """List an operation's delivery checks, newest first. Needs the role reader, agent, approver or
        operator."""
        return Listing(
            self._api,
            Call("GET", f"/v1/operations/{segment(id)}/checks", query={"cursor": cursor, "limit": limit}),
            Page[models.Availability],
        )

    def approve(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.ApproveOperationRequest]
    ) -> models.Operation:
        """Approve the operation digest that you saw. Needs the role approver or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/approve", query={"wait": wait}, json=request), models.Operation
        )

    def reject(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.RejectOperationRequest]
    ) -> models.Operation:
        """Reject an operation that awaits approval. Needs the role approver or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/reject", query={"wait": wait}, json=request), models.Operation
        )

    def cancel(self, id: str, *, wait: float | None = None) -> models.Operation:
        """Cancel an operation that has not been committed. Needs the role agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/cancel", query={"wait": wait}, repeatable=True),
            models.Operation,
        )

    def check(self, id: str, *, wait: float | None = None) -> models.Operation:
        """Read the stored result now and record whether it can be delivered. Needs the role agent, approver or
        operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/check", query={"wait": wait}, repeatable=True), models.Operation
        )

    def review(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.ReviewOperationRequest]
    ) -> models.Operation:
        """Accept or decline someone else's result. Needs the role approver or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/review", query={"wait": wait}, json=request), models.Operation
        )

    def trees(self, id: str) -> models.OperationTrees:
        """Name the trees that an operation started from, left and proposes. Needs the role reader, agent,
        approver or operator."""
        return self._api.model(Call("GET", f"/v1/operations/{segment(id)}/trees"), models.OperationTrees)


class Holds(Group):
    def list(
        self,
        *,
        workspace: str | None = None,
        operation: str | None = None,
        brief: bool | None = None,
        tenant: str | None = None,
        all_tenants: bool | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Hold]:
        """List open holds, oldest first, or all that one operation ever had. Needs the role reader, agent,
        approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                "/v1/holds",
                query={
                    "workspace": workspace,
                    "operation": operation,
                    "brief": brief,
                    "tenant": tenant,
                    "allTenants": all_tenants,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Hold],
        )

    def recover(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.RecoverOperationRequest]
    ) -> models.Operation:
        """Look for a held operation's result; this never runs its action. Needs the role agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/recover", query={"wait": wait}, json=request), models.Operation
        )

    def re_execute(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.ReExecuteOperationRequest]
    ) -> models.Operation:
        """Run a held operation's action again, as the new operation that this returns. Needs the role
        operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/re-execute", query={"wait": wait}, json=request),
            models.Operation,
        )

    def abandon(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.AbandonOperationRequest]
    ) -> models.Operation:
        """Give up a held operation's result; an agent only of its own conflict, under `resolver: submitter`.
        Needs the role agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/abandon", query={"wait": wait}, json=request), models.Operation
        )

    def merge(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.MergeOperationRequest]
    ) -> models.Operation:
        """Resolve a conflict with a choice for each path; an agent only its own, under `resolver: submitter`.
        Needs the role agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/operations/{segment(id)}/merge", query={"wait": wait}, json=request), models.Operation
        )

    def conflicts(
        self,
        id: str,
        *,
        path: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        brief: bool | None = None,
        diff: bool | None = None,
    ) -> models.ConflictPage:
        """List a held operation's conflicts with the head, each with the base and both sides. Needs the role
        reader, agent, approver or operator."""
        return self._api.model(
            Call(
                "GET",
                f"/v1/operations/{segment(id)}/conflicts",
                query={"path": path, "cursor": cursor, "limit": limit, "brief": brief, "diff": diff},
            ),
            models.ConflictPage,
        )


class Events(Group):
    def page(
        self,
        *,
        workspace: str | None = None,
        operation: str | None = None,
        cursor: str | None = None,
        limit: int | None = None,
        wait: float | None = None,
    ) -> Page[models.Event]:
        """Read the feed in order, as pages or as server-sent events. Needs the role reader, agent, approver or
        operator."""
        return self._api.model(
            Call(
                "GET",
                "/v1/events",
                query={"workspace": workspace, "operation": operation, "cursor": cursor, "limit": limit, "wait": wait},
            ),
            Page[models.Event],
        )


class Webhooks(Group):
    def list(self, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Webhook]:
        """List webhooks, without their secrets. Needs the role operator."""
        return Listing(
            self._api, Call("GET", "/v1/webhooks", query={"cursor": cursor, "limit": limit}), Page[models.Webhook]
        )

    def create(self, **request: Unpack[params.CreateWebhookRequest]) -> models.CreatedWebhook:
        """Have later events posted to an address, and show the secret this once. Needs the role operator."""
        return self._api.model(Call("POST", "/v1/webhooks", json=request), models.CreatedWebhook)

    def delete(self, id: str) -> models.Webhook:
        """Delete a webhook. Needs the role operator."""
        return self._api.model(Call("DELETE", f"/v1/webhooks/{segment(id)}"), models.Webhook)

    def deliveries(self, id: str, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Delivery]:
        """List a webhook's last 1,000 attempts, newest first. Needs the role operator."""
        return Listing(
            self._api,
            Call("GET", f"/v1/webhooks/{segment(id)}/deliveries", query={"cursor": cursor, "limit": limit}),
            Page[models.Delivery],
        )


class Attestations(Group):
    def get(self, id: str) -> models.Attestation:
        """Get a completed operation's signed provenance, as a DSSE envelope. Needs the role reader, agent,
        approver or operator."""
        return self._api.model(Call("GET", f"/v1/operations/{segment(id)}/attestation"), models.Attestation)

    def keys(self) -> Listing[models.SigningKey]:
        """List the public keys of attestations, the current one first. Needs the role reader, agent, approver
        or operator."""
        return Listing(self._api, Call("GET", "/v1/signing-keys"), Page[models.SigningKey])

    def rotate_key(self) -> models.SigningKey:
        """Sign with a new key from now on. Needs an operator of the default tenant."""
        return self._api.model(Call("POST", "/v1/signing-keys"), models.SigningKey)


class Sandboxes(Group):
    def list(
        self,
        *,
        workspace: str | None = None,
        environment: str | None = None,
        all: bool | None = None,
        tenant: str | None = None,
        all_tenants: bool | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Sandbox]:
        """List live sandboxes, or all. Needs the role reader, agent, approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                "/v1/sandboxes",
                query={
                    "workspace": workspace,
                    "environment": environment,
                    "all": all,
                    "tenant": tenant,
                    "allTenants": all_tenants,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Sandbox],
        )

    def attach(self, **request: Unpack[params.AttachSandboxRequest]) -> models.Sandbox:
        """Attach a sandbox of your own to a task. Needs the role agent or operator."""
        return self._api.model(Call("POST", "/v1/sandboxes", json=request), models.Sandbox)

    def get(self, id: str) -> models.Sandbox:
        """Read a sandbox. Needs the role reader, agent, approver or operator."""
        return self._api.model(Call("GET", f"/v1/sandboxes/{segment(id)}"), models.Sandbox)

    def replace(self, id: str, *, wait: float | None = None, discard_carried: bool | None = None) -> models.Sandbox:
        """Release a sandbox, so that its task's next operation gets a fresh one. Needs the role operator."""
        return self._api.model(
            Call(
                "POST", f"/v1/sandboxes/{segment(id)}/replace", query={"wait": wait, "discardCarried": discard_carried}
            ),
            models.Sandbox,
        )

    def discard(
        self, id: str, *, wait: float | None = None, **request: Unpack[params.DiscardSandboxRequest]
    ) -> models.Sandbox:
        """Give up a sandbox whose release is stuck, and what its `discardLoses` names. Needs the role
        operator."""
        return self._api.model(
            Call("POST", f"/v1/sandboxes/{segment(id)}/discard", query={"wait": wait}, json=request), models.Sandbox
        )

    def detach(self, id: str) -> models.Sandbox:
        """Stop using an attached sandbox, and leave it as it is. Needs the role agent or operator."""
        return self._api.model(Call("POST", f"/v1/sandboxes/{segment(id)}/detach"), models.Sandbox)


class Environments(Group):
    def list(self, *, removed: bool | None = None) -> Listing[models.Environment]:
        """List the environments that your tenant may use. Needs the role reader, agent, approver or operator."""
        return Listing(self._api, Call("GET", "/v1/environments", query={"removed": removed}), Page[models.Environment])

    def drain_progress(self, environment: str, since: str, *, to: str | None = None) -> models.DrainReport:
        """Say how far a drain has come; this changes nothing. Needs the role operator."""
        return self._api.model(
            Call("GET", f"/v1/environments/{segment(environment)}/drain", query={"since": since, "to": to}),
            models.DrainReport,
        )

    def drain_once(
        self, environment: str, *, wait: float | None = None, **request: Unpack[params.DrainEnvironmentRequest]
    ) -> models.DrainReport:
        """Make one pass at moving work off an environment. Needs the role operator."""
        return self._api.model(
            Call(
                "POST",
                f"/v1/environments/{segment(environment)}/drain",
                query={"wait": wait},
                json=request,
                repeatable=True,
            ),
            models.DrainReport,
        )


class Processes(Group):
    def list(
        self,
        *,
        workspace: str | None = None,
        task: str | None = None,
        name: str | None = None,
        all: bool | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Process]:
        """List processes that are live or due to restart, or all; newest first. Needs the role reader, agent,
        approver or operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                "/v1/processes",
                query={
                    "workspace": workspace,
                    "task": task,
                    "name": name,
                    "all": all,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Process],
        )

    def get(self, id: str) -> models.Process:
        """Read a process. Needs the role reader, agent, approver or operator."""
        return self._api.model(Call("GET", f"/v1/processes/{segment(id)}"), models.Process)

    def log_page(
        self,
        id: str,
        *,
        stdout: int | None = None,
        stderr: int | None = None,
        encoding: Literal["utf8", "base64"] | None = None,
        wait: float | None = None,
    ) -> models.ProcessLogPage:
        """Read a process's log from byte offsets, or wait for more of it. Needs the role reader, agent,
        approver or operator."""
        return self._api.model(
            Call(
                "GET",
                f"/v1/processes/{segment(id)}/logs",
                query={"stdout": stdout, "stderr": stderr, "encoding": encoding, "wait": wait},
            ),
            models.ProcessLogPage,
        )

    def stop(self, id: str, *, wait: float = POLL_SECONDS) -> models.Process:
        """End a process gently, and wait for the checkpoint of its last writes. Needs the role agent or
        operator."""
        return self._api.model(
            Call("POST", f"/v1/processes/{segment(id)}/stop", query={"wait": wait}, repeatable=True), models.Process
        )

    def preview(self, id: str, **request: Unpack[params.CreatePreviewRequest]) -> models.Preview:
        """Make an expiring address that carries HTTP and WebSockets to one port of a process. Needs the role
        agent or operator."""
        return self._api.model(
            Call("POST", f"/v1/processes/{segment(id)}/previews", json=request, repeatable=True), models.Preview
        )

    def revoke_previews(self, id: str) -> models.RevokedPreviews:
        """Revoke every preview of a process. Needs the role agent or operator."""
        return self._api.model(
            Call("DELETE", f"/v1/processes/{segment(id)}/previews", repeatable=True), models.RevokedPreviews
        )


class Service(Group):
    def whoami(self) -> models.Identity:
        """Name the caller's tenant, identity and role. Needs the role reader, agent, approver or operator."""
        return self._api.model(Call("GET", "/v1/whoami"), models.Identity)

    def health(self) -> models.Health:
        """Answer for as long as the process lives. Needs no key."""
        return self._api.model(Call("GET", "/healthz"), models.Health)

    def readiness(self) -> models.Readiness:
        """Say whether ledger, queue and store answer and have room, and the ledger is not behind the store.
        Needs no key."""
        return self._api.model(Call("GET", "/readyz"), models.Readiness)

    def metrics(self) -> str:
        """Report counts for Prometheus; they name no tenant, workspace or path. Needs no key."""
        return (self._api.read(Call("GET", "/metrics"))).decode()

    def openapi(self) -> models.OpenApi:
        """Describe the API. Needs no key."""
        return self._api.model(Call("GET", "/openapi.json"), models.OpenApi)


class Keys(Group):
    def list(
        self, *, tenant: str | None = None, cursor: str | None = None, limit: int | None = None
    ) -> Listing[models.ApiKey]:
        """List API keys, without the keys themselves. Needs the role operator."""
        return Listing(
            self._api,
            Call("GET", "/v1/keys", query={"tenant": tenant, "cursor": cursor, "limit": limit}),
            Page[models.ApiKey],
        )

    def create(self, **request: Unpack[params.CreateKeyRequest]) -> models.CreatedKey:
        """Make an API key and show it this once. Needs the role operator."""
        return self._api.model(Call("POST", "/v1/keys", json=request), models.CreatedKey)

    def revoke(self, id: str) -> models.ApiKey:
        """Revoke an API key, and with it its links. Needs the role operator."""
        return self._api.model(Call("DELETE", f"/v1/keys/{segment(id)}"), models.ApiKey)


class Tenants(Group):
    def list(self, *, cursor: str | None = None, limit: int | None = None) -> Listing[models.Tenant]:
        """List tenants by name, with what each uses now and its quotas. Needs an operator of the default
        tenant."""
        return Listing(
            self._api, Call("GET", "/v1/tenants", query={"cursor": cursor, "limit": limit}), Page[models.Tenant]
        )

    def get(self, tenant: str) -> models.Tenant:
        """Read what your tenant uses now and its quotas; an administrator reads any tenant's. Needs the role
        operator."""
        return self._api.model(Call("GET", f"/v1/tenants/{segment(tenant)}"), models.Tenant)

    def set(self, tenant: str, **request: Unpack[params.SetTenantRequest]) -> models.Tenant:
        """Set quotas, creating the tenant if need be; one that is left out stays, and null removes it. Needs
        an operator of the default tenant."""
        return self._api.model(
            Call("PUT", f"/v1/tenants/{segment(tenant)}", json=request, repeatable=True), models.Tenant
        )

    def usage(
        self,
        *,
        from_: str | None = None,
        to: str | None = None,
        tenant: str | None = None,
        all_tenants: bool | None = None,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Listing[models.Usage]:
        """List your tenant's usage by day; an administrator gets every tenant's. Needs the role operator."""
        return Listing(
            self._api,
            Call(
                "GET",
                "/v1/usage",
                query={
                    "from": from_,
                    "to": to,
                    "tenant": tenant,
                    "allTenants": all_tenants,
                    "cursor": cursor,
                    "limit": limit,
                },
            ),
            Page[models.Usage],
        )


class Maintenance(Group):
    def delete_tenant(self, tenant: str) -> models.Deletion:
        """Delete a tenant with its workspaces and keys. Needs an operator of the default tenant."""
        return self._api.model(Call("DELETE", f"/v1/tenants/{segment(tenant)}"), models.Deletion)

    def gc(self, **request: Unpack[params.CollectGarbageRequest]) -> models.GcReport:
        """Apply retention, and free what nothing needs. Needs an operator of the default tenant."""
        return self._api.model(Call("POST", "/v1/maintenance/gc", json=request), models.GcReport)

    def scrub(self, **request: Unpack[params.ScrubStoreRequest]) -> models.ScrubReport:
        """Read the store again and name what is damaged. Needs an operator of the default tenant."""
        return self._api.model(Call("POST", "/v1/maintenance/scrub", json=request), models.ScrubReport)

    def rebuild(self) -> models.RebuildReport:
        """Bring the ledger up to date from the store. Needs an operator of the default tenant."""
        return self._api.model(Call("POST", "/v1/maintenance/rebuild"), models.RebuildReport)

    def doctor(self) -> models.DoctorReport:
        """Check the ledger, the queue, the store and each environment. Needs an operator of the default
        tenant."""
        return self._api.model(Call("GET", "/v1/maintenance/doctor"), models.DoctorReport)


class Objects(Group):
    def missing(self, **request: Unpack[params.FindMissingObjectsRequest]) -> models.MissingObjects:
        """Ask which of these objects your tenant lacks. Needs the role agent or operator."""
        return self._api.model(
            Call("POST", "/v1/objects/missing", json=request, repeatable=True), models.MissingObjects
        )

    def upload_pack(self, content: Content) -> None:
        """Store a pack of objects for an import to name. Needs the role agent or operator."""
        self._api.read(Call("POST", "/v1/packs", repeatable=True), content)

    def fetch(self, **request: Unpack[params.FetchObjectsRequest]) -> Generator[bytes, None]:
        """Download objects as a stream of frames, each holding a pack. Needs the role reader, agent, approver
        or operator."""
        return self._api.stream(Call("POST", "/v1/objects/fetch", json=request, repeatable=True))


class Groups:
    def __init__(self, api: Connection) -> None:
        self.workspaces = Workspaces(api)
        self.tags = Tags(api)
        self.holds = Holds(api)
        self.webhooks = Webhooks(api)
        self.attestations = Attestations(api)
        self.sandboxes = Sandboxes(api)
        self.service = Service(api)
        self.keys = Keys(api)
        self.tenants = Tenants(api)
        self.maintenance = Maintenance(api)
        self.objects = Objects(api)
