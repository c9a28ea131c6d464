import type { Content } from "../../exporters/content.js";
import type { Store } from "../../exporters/stores/store.js";
import type { Journal } from "../ledger/journal.js";
import type { Ledger } from "../ledger/ledger.js";
import type { Queue } from "../queue/queue.js";
import type { Environments } from "../sandboxes/environments.js";
import type { Config } from "./config.js";
import type { Logger } from "./log.js";
import type { Metrics } from "./metrics.js";
import type { Settings, Variables } from "./settings.js";

/** The parts of one running service. */
export interface Context {
  readonly config: Config;
  readonly settings: Settings;
  readonly env: Variables;
  /** Shared by a ledger, its store and its sandboxes, and by nothing else. */
  readonly installation: string;
  readonly ledger: Ledger;
  readonly journal: Journal;
  readonly store: Store;
  readonly queue: Queue;
  readonly environments: Environments;
  readonly log: Logger;
  /** `render` exists in a long-running process. */
  readonly metrics: Metrics & { render?(): Promise<{ contentType: string; body: string }> };
  content(tenant: string): Content;
  /** The same for a caller's uploads, which the tenant's quota may refuse. */
  uploads(tenant: string): Content;
  /** Milliseconds since 1970. */
  now(): number;
}
