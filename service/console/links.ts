import type { Source } from "../client/files.js";

export const HOME = "/console";

type Query = Record<string, string | number | undefined>;

/** A console address. File paths travel in the query, where no browser or proxy normalises them. */
export function href(segments: (string | number)[], query: Query = {}): string {
  const given = Object.entries(query).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]]));
  const path = [HOME, ...segments.map(encodeURIComponent)].join("/");
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

export function operationHref(id: string, ...more: string[]): string {
  return href(["operations", id, ...more]);
}

export function historyHref(workspace: string, path: string): string {
  return href(["workspaces", workspace, "history"], { path });
}

export function processHref(id: string, ...more: string[]): string {
  return href(["processes", id, ...more]);
}

export function treeHref(
  source: Source,
  view: "files" | "changes" | "search" | "download" | "archive",
  query?: Query,
): string {
  if ("operation" in source) return href(["operations", source.operation, view], query);
  return href(["workspaces", source.workspace, "versions", source.version ?? "head", view], query);
}
