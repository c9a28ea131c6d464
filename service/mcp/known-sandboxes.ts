import { carriedInWords } from "../api/carried-words.js";
import type { HandoffClient, Operation } from "../client/index.js";

const LISTED_PATTERNS = 10;

/** The sandbox in which this client last saw each task work, so that it learns of a new one that someone else used first. */
export class KnownSandboxes {
  readonly #latest = new Map<string, { sandbox: string; createdAt: string }>();

  /** Whether the operation ran in a sandbox that lacks what this client's earlier ones left outside the stored files. */
  observed({ workspace, task, createdAt, execution }: Operation): boolean {
    if (!execution?.sandbox) return false;
    const key = `${workspace}/${task}`;
    const known = this.#latest.get(key);
    if (known && known.createdAt > createdAt) return execution.sandboxFresh;
    this.#latest.set(key, { sandbox: execution.sandbox, createdAt });
    return execution.sandboxFresh || (known !== undefined && known.sandbox !== execution.sandbox);
  }
}

export async function newSandboxLine(client: HandoffClient, { workspace, execution }: Operation): Promise<string> {
  const { exclude, carry = [] } = (await client.workspaces.get(workspace)).settings;
  const excluded = exclude.length > 0 ? `excluded files (${listOf(exclude)}), ` : "";
  const gone = `Any ${excluded}processes and files outside the workspace that earlier commands left are gone.`;
  const carried = execution?.carried ? ` Carried paths (${listOf(carry)}): ${carriedInWords(execution.carried)}.` : "";
  return `This is a new sandbox, with every stored file. ${gone}${carried}`;
}

function listOf(patterns: string[]): string {
  return patterns.slice(0, LISTED_PATTERNS).join(", ") + (patterns.length > LISTED_PATTERNS ? " and more" : "");
}
