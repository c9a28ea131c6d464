import type { VersionRef } from "../api/requests.js";
import type { Tag } from "../api/resources.js";
import { type ApiConnection, type Listing, type Paging, route } from "./connection.js";

export class Tags {
  readonly #api: ApiConnection;

  constructor(api: ApiConnection) {
    this.#api = api;
  }

  list(workspace: string, paging?: Paging): Listing<Tag> {
    return this.#api.list(route`/workspaces/${workspace}/tags`, paging);
  }

  /** Names a version, by default the head. Throws `tag_exists` if the tag names another, unless `move` is set. */
  async set(workspace: string, name: string, request: { version?: VersionRef; move?: boolean } = {}): Promise<Tag> {
    // Only a number is sure to mean the same version when the request is sent again.
    const repeatable = typeof request.version === "number";
    return this.#api.json("PUT", route`/workspaces/${workspace}/tags/${name}`, { json: request, repeatable });
  }

  delete(workspace: string, name: string): Promise<Tag> {
    return this.#api.json("DELETE", route`/workspaces/${workspace}/tags/${name}`);
  }
}
