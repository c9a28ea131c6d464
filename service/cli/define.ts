import { type Command, InvalidArgumentError, Option } from "commander";
import type { VersionRef } from "../api/requests.js";
import type { Page } from "../api/resources.js";
import type { Listing, Paging } from "../client/connection.js";
import type { Source } from "../client/files.js";
import type { GlobalOptions, Session } from "./session.js";
import { usageError } from "./status.js";
import { note } from "./terminal.js";

export interface Spec<Arguments, Options> {
  /** The name and its arguments, as commander writes them. */
  usage: string;
  summary: string;
  /** Each is what follows `handoff`. */
  examples: [string, ...string[]];
  options?: Option[];
  /** Whether it takes `-w`. */
  workspace?: boolean;
  /** Whatever follows the first argument belongs to another program. */
  passThrough?: boolean;
  /** Resolves to the exit status, or to nothing when done. */
  action(session: Session, args: Arguments, options: Options): Promise<unknown>;
}

export type Invoke = (command: Command, action: (session: Session) => Promise<unknown>) => Promise<void>;

/** Adds commands under one parent. */
export class Commands {
  readonly #parent: Command;
  readonly #invoke: Invoke;

  constructor(parent: Command, invoke: Invoke) {
    this.#parent = parent;
    this.#invoke = invoke;
  }

  heading(title: string): this {
    this.#parent.commandsGroup(`${title}:`);
    return this;
  }

  add<Arguments = [], Options = object>(spec: Spec<Arguments, Options>): void {
    const command = this.#parent
      .command(spec.usage)
      .description(spec.summary)
      .passThroughOptions(spec.passThrough === true);
    for (const added of spec.options ?? []) command.addOption(added);
    describe(command, spec.examples, spec.workspace === true).action(() => {
      // The session has the global ones.
      const { workspace: _workspace, json: _json, as: _as, ...own } = command.opts();
      return this.#invoke(command, (session) =>
        spec.action(session, command.processedArgs as Arguments, own as Options),
      );
    });
  }

  group(name: string, summary: string, example: string): Commands {
    return new Commands(describe(this.#parent.command(name).description(summary), [example], false), this.#invoke);
  }
}

/** Adds the options that work before or after any command, and the examples. */
export function describe(command: Command, examples: string[], takesWorkspace: boolean): Command {
  return command
    .addOption(option("-w, --workspace <name>", "the workspace").hideHelp(!takesWorkspace))
    .option("--json", "print one JSON value on stdout")
    .option("--as <name>", "who is acting, when there is no HANDOFF_URL")
    .addHelpText(
      "after",
      `\nExample${examples.length > 1 ? "s" : ""}:\n${examples.map((line) => `  handoff ${line}`).join("\n")}`,
    );
}

/** Two values on either side of a command's name are refused, because neither is plainly the one that was meant. */
export function globalOptionsOf(command: Command): GlobalOptions {
  const options = command.optsWithGlobals<GlobalOptions>();
  for (let level: Command | null = command; level; level = level.parent) {
    for (const name of ["workspace", "as"] as const) {
      const own = level.opts<GlobalOptions>()[name];
      if (own === undefined || own === options[name]) continue;
      throw usageError(`--${name} is given as both ${JSON.stringify(options[name])} and ${JSON.stringify(own)}`);
    }
  }
  return options;
}

export function option(flags: string, description: string, parse?: (text: string) => unknown): Option {
  const made = new Option(flags, description);
  return parse ? made.argParser(parse) : made;
}

export function repeatable(flags: string, description: string, parse = (text: string): unknown => text): Option {
  const gather = (text: string, earlier: unknown[] | undefined): unknown[] => [...(earlier ?? []), parse(text)];
  return new Option(flags, `${description} (repeatable)`).argParser(gather);
}

export function wholeNumber(text: string): number {
  if (!/^\d{1,15}$/.test(text)) throw new InvalidArgumentError(`${JSON.stringify(text)} is not a whole number.`);
  return Number(text);
}

export function positiveInteger(text: string): number {
  if (wholeNumber(text) === 0) throw new InvalidArgumentError("It must be at least 1.");
  return Number(text);
}

export function port(text: string): number {
  if (wholeNumber(text) > 65_535) throw new InvalidArgumentError("A port is at most 65535.");
  return Number(text);
}

export function decimal(text: string): number {
  if (!/^\d*\.?\d+$/.test(text)) throw new InvalidArgumentError(`${JSON.stringify(text)} is not a number.`);
  return Number(text);
}

export function versionRef(text: string): VersionRef {
  if (/^\d+$/.test(text)) return wholeNumber(text);
  if (/^[A-Za-z0-9][\w.-]*$/.test(text)) return text;
  throw new InvalidArgumentError(`${JSON.stringify(text)} is not a version's number, head or a tag.`);
}

export const versionOption = (): Option =>
  option("--version <n>", "this version or tag instead of the head", versionRef);

export interface SourceOptions {
  version?: VersionRef;
  operation?: string;
}

export const sourceOptions = (): Option[] => [
  versionOption(),
  option("--operation <op>", "what this operation left, which may be salvage").conflicts("version"),
];

export function sourceOf(session: Session, { version, operation }: SourceOptions): Source {
  if (operation !== undefined) return { operation };
  if (session.optionalWorkspace === undefined) throw usageError("name a workspace with -w NAME, or use --operation OP");
  return { workspace: session.workspace, version };
}

export const limitOption = (): Option => option("--limit <n>", "only one page, of this many", positiveInteger);

export const pagingOptions = (): Option[] => [
  limitOption(),
  option("--cursor <cursor>", "only the page that starts here"),
];

export const tenantOptions = (): Option[] => [
  option("--tenant <name>", "this tenant's, for an administrator"),
  option("--all-tenants", "every tenant's, for an administrator").conflicts("tenant"),
];

const PAGE_ITEMS = 1000;

/** Prints every item, or one page if a limit or a cursor is given. */
export async function printList<T>(
  session: Session,
  { limit, cursor }: Paging,
  list: (paging: Paging) => Listing<T>,
  lines: (items: T[]) => string[],
): Promise<void> {
  let page: Page<T> = { items: [], nextCursor: null };
  if (limit !== undefined || cursor !== undefined) page = await list({ limit, cursor });
  else for await (const item of list({ limit: PAGE_ITEMS })) page.items.push(item);
  await session.print(page, () => lines(page.items));
  if (page.nextCursor !== null && !session.json) note(`There are more: add --cursor ${page.nextCursor}`);
}
