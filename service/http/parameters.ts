import { z } from "zod";
import { name, path, tagName, treePath, versionRef as version } from "../api/requests.js";
import { MAX_PAGE_ITEMS } from "../ledger/paging.js";

const MAX_WAIT_SECONDS = 300;
const MAX_TREE_PAGE_ITEMS = 10_000;

/** Only plain decimals become numbers: `Number` would also read "" as 0 and "0x10" as 16. */
function decimal<Schema extends z.ZodType>(schema: Schema): z.ZodType<z.output<Schema>> {
  return z.preprocess((text) => (/^-?\d+(\.\d+)?$/.test(String(text)) ? Number(text) : text), schema);
}

const FLAGS = new Map<unknown, boolean>(Object.entries({ "": true, true: true, 1: true, false: false, 0: false }));

/** A flag without a value is true. */
export const flag = z.preprocess(
  (text) => FLAGS.get(typeof text === "string" ? text.toLowerCase() : text) ?? text,
  z.boolean("must be true or false"),
);

export const offset = decimal(z.int().min(0));

/** Only digits make a number here, since "1.2" is a tag. */
export const versionRef = z.preprocess((text) => (/^\d+$/.test(String(text)) ? Number(text) : text), version);

export function wait(defaultSeconds = 0): z.ZodType<number> {
  return decimal(z.number().min(0))
    .transform((seconds) => Math.min(seconds, MAX_WAIT_SECONDS))
    .default(defaultSeconds)
    .describe(
      `Seconds to wait for an answer worth having; more than ${MAX_WAIT_SECONDS} counts as ${MAX_WAIT_SECONDS}`,
    );
}

export const cursor = z
  .string()
  .regex(/^[ -~]*$/, "must be a nextCursor of this listing")
  .transform((text) => text || undefined)
  .optional();

export const paging = { cursor, limit: decimal(z.int().min(1).max(MAX_PAGE_ITEMS)).optional() };

export const tenantScope = {
  tenant: name.optional().describe("For an administrator: this tenant's"),
  allTenants: flag.optional().describe("For an administrator: every tenant's"),
};

export const pathInTree = path.transform(treePath);
export const treePaging = {
  path: pathInTree.prefault("."),
  cursor,
  limit: decimal(z.int().min(1).max(MAX_TREE_PAGE_ITEMS)).default(MAX_PAGE_ITEMS),
};

const MAX_PATTERN_LENGTH = 4096;

export const glob = z
  .string()
  .max(MAX_PATTERN_LENGTH)
  .regex(/^(?!!?\.?\/*$)/, "must name something")
  .optional()
  .describe("Only paths that match: at any depth if it has no slash, else from `path`. A leading ! turns it around.");

export const searching = {
  pattern: z
    .string()
    .min(1)
    .max(MAX_PATTERN_LENGTH)
    .regex(/^[^\n]*$/, "must be one line"),
  regex: flag.default(false).describe("Read `pattern` as a JavaScript regular expression, not as plain text"),
  ignoreCase: flag.default(false),
  glob,
};

/** Every `{placeholder}` that a route's path may have. */
export const pathParameters = {
  workspace: name,
  task: name,
  tenant: name,
  environment: name,
  id: z.string().regex(/^[!-~]{1,100}$/, "is not an id"),
  version: versionRef,
  tag: tagName,
  path: pathInTree.describe("May contain slashes"),
  token: z.string(),
};

export const idempotencyKey = z
  .string()
  .regex(/^[ -~]{1,255}$/, "must be 1 to 255 printable ASCII characters")
  .optional();

export function pageOf<Item extends z.ZodType>(
  item: Item,
): z.ZodObject<{ items: z.ZodArray<Item>; nextCursor: z.ZodNullable<z.ZodString> }> {
  return z.object({ items: z.array(item), nextCursor: z.string().nullable() });
}
