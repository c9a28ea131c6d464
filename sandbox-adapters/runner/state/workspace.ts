import { chmodSync, realpathSync, statSync } from "node:fs";
import { HandoffError } from "../../../common/errors.js";
import type { RunnerConfig } from "../config.js";

const OWNER_ALL = 0o700;

/** Keeps a folder that is gone from passing for an empty tree. */
export function assertWorkspace({ workspace, attached }: RunnerConfig): void {
  if (!statSync(workspace, { throwIfNoEntry: false })?.isDirectory()) {
    throw new HandoffError("workspace_missing", `the workspace folder ${workspace} is gone`);
  }
  // The grant was checked against the folder itself, and a link put in its place could lead anywhere.
  if (attached && realpathSync.native(workspace) !== workspace) {
    throw new HandoffError("workspace_missing", `the attached folder ${workspace} has been replaced by a link`);
  }
}

/** The root's mode is no part of a tree, so what one action did to it must not hinder the next. */
export function reopenWorkspace({ workspace, attached }: RunnerConfig): void {
  const { mode } = statSync(workspace);
  if (!attached && (mode & OWNER_ALL) !== OWNER_ALL) chmodSync(workspace, mode | OWNER_ALL);
}
