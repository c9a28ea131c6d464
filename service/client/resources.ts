import type { CreatedKey, EnvironmentSummary, KeyRequest } from "../api/access.js";
import type { CarriedCopy, Discarded } from "../api/carried.js";
import type { Event } from "../api/events.js";
import type { DiffEntry, ListedVersion } from "../api/files.js";
import type { MergePreview } from "../api/merges.js";
import type { RequestOf, SettingsRequest, VersionRef } from "../api/requests.js";
import type {
  ApiKey,
  Deletion,
  DoctorReport,
  DrainReport,
  GcReport,
  Page,
  RebuildReport,
  Sandbox,
  ScrubReport,
  Version,
  Workspace,
} from "../api/resources.js";
import type { TenantScope } from "../api/tenants.js";
import { type Abortable, type ApiConnection, type Listing, type Paging, POLL_SECONDS, route } from "./connection.js";
import type { Patience } from "./operations.js";

/** A fork, the workspace that one was forked from, or another relative. The version is its head by default. */
export type MergeSource = RequestOf<"merge">["from"];

export class Workspaces {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  list(paging?: Paging): Listing<Workspace> {
    return this.#api.list("/workspaces", paging);
  }

  get(name: string): Promise<Workspace> {
    return this.#api.get(route`/workspaces/${name}`);
  }

  /** Creates it if need be. Settings left out keep their value; null returns one to its default. */
  set(name: string, settings: SettingsRequest = {}): Promise<Workspace> {
    return this.#api.json("PUT", route`/workspaces/${name}`, { json: settings, repeatable: true });
  }

  delete(name: string): Promise<Deletion> {
    return this.#api.json("DELETE", route`/workspaces/${name}`);
  }

  fork(name: string, request: { name: string; version?: VersionRef }): Promise<Workspace> {
    return this.#api.post(route`/workspaces/${name}/forks`, request);
  }

  /** What a `merge` operation would change, and what it would be held for. This changes nothing. */
  previewMerge(name: string, { workspace: from, version }: MergeSource): Promise<MergePreview> {
    return this.#api.get(route`/workspaces/${name}/merge`, { from, version });
  }

  /** What the source has changed since the merge base. */
  diffFrom(
    name: string,
    { workspace: from, version }: MergeSource,
    options: Paging & { path?: string; patch?: boolean } = {},
  ): Listing<DiffEntry> {
    return this.#api.list(route`/workspaces/${name}/merge/diff`, { ...options, from, version });
  }

  /** Each task's stored copy of its carried paths. */
  carried(name: string, paging?: Paging): Listing<CarriedCopy> {
    return this.#api.list(route`/workspaces/${name}/carried`, paging);
  }

  /** Also releases the task's sandbox, so that its next operation starts clean. */
  discardCarried(name: string, task = "main"): Promise<Discarded> {
    return this.#api.json("DELETE", route`/workspaces/${name}/carried/${task}`);
  }

  /** Newest first. With `path`, only those that changed it, each with its `change`, `task` and `command`. */
  versions(name: string, filter?: Paging & { path?: string; commands?: boolean }): Listing<ListedVersion> {
    return this.#api.list(route`/workspaces/${name}/versions`, filter);
  }

  version(name: string, version: VersionRef = "head"): Promise<Version> {
    return this.#api.get(route`/workspaces/${name}/versions/${version}`);
  }
}

export interface AttachRequest {
  workspace: string;
  /** The absolute path of the folder inside the sandbox. */
  root: string;
  environment?: string;
  externalId?: string;
  task?: string;
  mode?: "adopt" | "restore";
}

export class Sandboxes {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** Live ones, unless `all`. */
  list(
    filter: Paging & TenantScope & { workspace?: string; environment?: string; all?: boolean } = {},
  ): Listing<Sandbox> {
    return this.#api.list("/sandboxes", filter);
  }

  get(id: string): Promise<Sandbox> {
    return this.#api.get(route`/sandboxes/${id}`);
  }

  attach(request: AttachRequest): Promise<Sandbox> {
    return this.#api.post("/sandboxes", request);
  }

  detach(id: string): Promise<Sandbox> {
    return this.#api.post(route`/sandboxes/${id}/detach`, {});
  }

  /** Releases it, so that the next operation gets a fresh one. A busy sandbox comes back `retiring`. */
  replace(
    id: string,
    { discardCarried, waitSeconds: wait }: { discardCarried?: boolean } & Patience = {},
  ): Promise<Sandbox> {
    return this.#api.post(route`/sandboxes/${id}/replace`, {}, { query: { discardCarried, wait } });
  }

  /** Gives up one whose release is stuck. Read its `discardLoses` first. */
  discard(id: string, { waitSeconds: wait, ...request }: { acknowledgeLoss: true } & Patience): Promise<Sandbox> {
    return this.#api.post(route`/sandboxes/${id}/discard`, request, { query: { wait } });
  }
}

export class Environments {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** With `removed`, also those that have left the config and still have sandboxes. */
  list(filter: { removed?: boolean } = {}): Promise<{ items: EnvironmentSummary[] }> {
    return this.#api.get("/environments", filter);
  }

  /** One pass. What it has marked is released with nobody watching. */
  drainOnce(
    name: string,
    options: Abortable & Patience & { to?: string; dryRun?: boolean } = {},
  ): Promise<DrainReport> {
    const { to, dryRun, signal, waitSeconds: wait } = options;
    const call = { query: { wait }, signal, repeatable: true };
    return this.#api.post(route`/environments/${name}/drain`, { to, dryRun }, call);
  }

  /** How far a drain has come. `since` is a cursor of the event feed from before it. */
  drainProgress(name: string, query: { since: string; to?: string }): Promise<DrainReport> {
    return this.#api.get(route`/environments/${name}/drain`, query);
  }

  /** Repeats passes until no sandbox is busy. `moved` and the lists of names cover all of them. */
  async drain(
    name: string,
    options: Abortable & { to?: string; dryRun?: boolean; onPass?: (soFar: DrainReport) => void } = {},
  ): Promise<DrainReport> {
    const { to, dryRun, signal, onPass } = options;
    for (let before: DrainReport | undefined; ; ) {
      const pass = await this.drainOnce(name, { to, dryRun, signal });
      const report = {
        ...pass,
        moved: [...(before?.moved ?? []), ...pass.moved],
        workspaces: [...new Set([...(before?.workspaces ?? []), ...pass.workspaces])],
        staleApprovals: [...new Set([...(before?.staleApprovals ?? []), ...pass.staleApprovals])],
        pointed: [...(before?.pointed ?? []), ...pass.pointed],
        stale: [...new Map([...(before?.stale ?? []), ...pass.stale].map((each) => [each.operation, each])).values()],
      };
      if (dryRun || report.busy.length === 0) return report;
      onPass?.(report);
      before = report;
    }
  }
}

export interface EventFilter {
  /** Resumes after this event. `now` skips the past. */
  cursor?: string;
  workspace?: string;
  operation?: string;
}

export class Events {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** One page, oldest first. The feed has no end, so `nextCursor` is never null. */
  page(filter: EventFilter & { limit?: number } = {}): Promise<Page<Event>> {
    return this.#api.get("/events", filter);
  }

  /** Each event once and in order, across lost connections. Keep an event's `cursor` to resume after it. */
  async *follow({ signal, cursor, ...filter }: EventFilter & Abortable = {}): AsyncGenerator<Event> {
    // The first request does not wait, so `now` is pinned before a resend could move it.
    for (let wait = 0; ; wait = POLL_SECONDS) {
      const page = await this.#api.get<Page<Event>>("/events", { ...filter, cursor, wait }, signal);
      yield* page.items;
      cursor = page.nextCursor ?? cursor;
    }
  }
}

export class Keys {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  /** `key` is shown this once. */
  create(request: KeyRequest): Promise<CreatedKey> {
    return this.#api.post("/keys", request);
  }

  list(filter?: Paging & { tenant?: string }): Listing<ApiKey> {
    return this.#api.list("/keys", filter);
  }

  revoke(id: string): Promise<ApiKey> {
    return this.#api.json("DELETE", route`/keys/${id}`);
  }
}

/** For operators of the default tenant. */
export class Maintenance {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  doctor(): Promise<DoctorReport> {
    return this.#api.get("/maintenance/doctor");
  }

  gc(request: { dryRun?: boolean; graceSeconds?: number } = {}): Promise<GcReport> {
    return this.#api.post("/maintenance/gc", request);
  }

  /** `sample` is the share of packs to read, up to 1. */
  scrub(request: { sample?: number } = {}): Promise<ScrubReport> {
    return this.#api.post("/maintenance/scrub", request);
  }

  rebuild(): Promise<RebuildReport> {
    return this.#api.post("/maintenance/rebuild", {});
  }

  deleteTenant(tenant: string): Promise<Deletion> {
    return this.#api.json("DELETE", route`/tenants/${tenant}`);
  }
}
