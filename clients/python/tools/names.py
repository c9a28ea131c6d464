"""What OpenAPI does not say: the Python names of routes and of unnamed schemas. Released names never change."""

# Without a row, a route's group is its tag and its method is its id less the group's noun: listTags is tags.list.
METHODS = {
    "listVersions": "workspaces.versions",
    "getVersion": "workspaces.version",
    "listCarried": "workspaces.carried",
    "diffMerge": "workspaces.diff_from",
    "listTags": "tags.list",
    "setTag": "tags.set",
    "deleteTag": "tags.delete",
    "importArchive": "files.import_archive",
    "importFile": "files.upload",
    "listVersionTree": "files.list",
    "searchVersion": "files.search",
    "diffVersion": "files.diff",
    "createLink": "files.link",
    "submitOperation": "operations.submit",
    "getOperationLogs": "operations.log_page",
    "listChecks": "operations.checks",
    "getOperationTrees": "operations.trees",
    "recoverOperation": "holds.recover",
    "reExecuteOperation": "holds.re_execute",
    "abandonOperation": "holds.abandon",
    "mergeOperation": "holds.merge",
    "listConflicts": "holds.conflicts",
    "listEvents": "events.page",
    "listDeliveries": "webhooks.deliveries",
    "getAttestation": "attestations.get",
    "listSigningKeys": "attestations.keys",
    "rotateSigningKey": "attestations.rotate_key",
    "drainEnvironment": "environments.drain_once",
    "getDrainProgress": "environments.drain_progress",
    "listApprovals": "operations.approvals",
    "getProcessLogs": "processes.log_page",
    "createPreview": "processes.preview",
    "whoami": "service.whoami",
    "uploadPack": "objects.upload_pack",
    "findMissingObjects": "objects.missing",
    "deleteTenant": "maintenance.delete_tenant",
    "listUsage": "tenants.usage",
    "collectGarbage": "maintenance.gc",
    "scrubStore": "maintenance.scrub",
    "rebuildLedger": "maintenance.rebuild",
    "runDoctor": "maintenance.doctor",
    "getHealth": "service.health",
    "getReadiness": "service.readiness",
    "getMetrics": "service.metrics",
    "getOpenApi": "service.openapi",
}

# These are written by hand, or are reached by giving their twin an operation as its source.
NOT_GENERATED = {
    "getVersionFile",
    "getVersionArchive",
    "openLink",
    "getOperationFile",
    "getOperationArchive",
    "listOperationTree",
    "searchOperation",
    "diffOperation",
}

# Groups that a class in _async/ extends by hand.
EXTENDED = {"environments", "events", "files", "operations", "processes"}

# Besides reads and what takes an idempotency key, these do no harm by arriving twice.
REPEATABLE = {
    "setWorkspace",
    "setTenant",
    "cancelOperation",
    "checkOperation",
    "createLink",
    "drainEnvironment",
    "stopProcess",
    "createPreview",
    "revokePreviews",
    "findMissingObjects",
    "uploadPack",
    "fetchObjects",
}

# Only a number is sure to mean the same version when the request is sent again.
REPEATABLE_IF = {"setTag": "isinstance(request.get('version'), int)"}

# Routes whose `wait` is one long poll unless the caller says otherwise.
WAITING = {"stopProcess"}

# Without a row, an unnamed schema is called after its route, or after its parent and its field.
SCHEMAS = {
    "DeleteWorkspaceResult": "Deletion",
    "DeleteTenantResult": "Deletion",
    "ListVersionsItem": "ListedVersion",
    "DiscardCarriedResult": "Discarded",
    "GetOperationLogsResult": "LogPage",
    "GetProcessLogsResult": "ProcessLogPage",
    "GetOperationTreesResult": "OperationTrees",
    "OperationTreesBase": "TreeSummary",
    "OperationTreesResult": "TreeSummary",
    "OperationTreesProposed": "TreeSummary",
    "OperationRequest": "SubmittedRequest",
    "ListEnvironmentsItem": "Environment",
    "DrainEnvironmentResult": "DrainReport",
    "GetDrainProgressResult": "DrainReport",
    "DrainReportMoved": "DrainedSandbox",
    "DrainReportBusy": "DrainedSandbox",
    "DrainReportHeld": "DrainedSandbox",
    "DrainReportAttached": "DrainedSandbox",
    "EditEdit": "Edit",
    "MergeOperationChoiceContent": "ContentChoice",
    "ConflictPageItem": "Conflict",
    "ConflictBase": "ConflictSide",
    "ConflictOperation": "ConflictSide",
    "ConflictHead": "ConflictSide",
    "RevokePreviewsResult": "RevokedPreviews",
    "FindMissingObjectsResult": "MissingObjects",
    "CollectGarbageResult": "GcReport",
    "ScrubStoreResult": "ScrubReport",
    "RebuildLedgerResult": "RebuildReport",
    "RunDoctorResult": "DoctorReport",
    "GetHealthResult": "Health",
    "GetReadinessResult": "Readiness",
    "GetOpenApiResult": "OpenApi",
}
