import { type ApplyPatchResult, applyDiff, type Editor } from "@openai/agents";
import { structuredPatch } from "diff";
import { messageOf } from "../../../common/errors.js";
import type { OperationInput } from "../../client/index.js";
import type { AgentTask } from "../agent-task.js";
import { completed } from "../words.js";

/** `apply_patch`, as `write`, `patch` and `delete` operations. */
export function editorOf(task: AgentTask): Editor {
  const { files, turns } = task;
  return {
    createFile: ({ path, diff }) =>
      resultOf(async () =>
        files.write(await files.locate(path), Buffer.from(applyDiff("", diff, "create")), { overwrite: false }),
      ),
    deleteFile: ({ path }) => resultOf(async () => files.change({ kind: "delete", path: await files.locate(path) })),
    updateFile: ({ path, diff, moveTo }) =>
      resultOf(async () => {
        const [from, to] = [await files.locate(path), await files.locate(moveTo ?? path)];
        const request = async (version?: number): Promise<OperationInput> => {
          // One character for each byte, so that those which are not UTF-8 stay as they are.
          const before = (await files.read(from, version)).toString("latin1");
          const after = diff === "" ? before : applyDiff(before, asBytes(diff));
          if (from === to && before === after) throw new Error(`the patch changes nothing in ${path}`);
          const patch = Buffer.from(unifiedDiff(from, to, before, after), "latin1").toString("base64");
          return task.inSandbox({ kind: "patch", patch, encoding: "base64" });
        };
        completed(await turns.carryOut({ identity: [from, to, diff], request }));
      }),
  };
}

async function resultOf(work: () => Promise<unknown>): Promise<ApplyPatchResult> {
  try {
    await work();
    return { status: "completed" };
  } catch (error) {
    return { status: "failed", output: messageOf(error) };
  }
}

/** As git prints it, so that a change and a rename are one operation. */
function unifiedDiff(from: string, to: string, before: string, after: string): string {
  const [a, b] = [quoted(`a/${from}`), quoted(`b/${to}`)];
  const hunks = structuredPatch(from, to, before, after).hunks.flatMap(
    ({ oldStart, oldLines, newStart, newLines, lines }) => [
      `@@ -${oldLines === 0 ? oldStart - 1 : oldStart},${oldLines} +${newLines === 0 ? newStart - 1 : newStart},${newLines} @@`,
      ...lines,
    ],
  );
  const rename = from === to ? [] : [`rename from ${quoted(from)}`, `rename to ${quoted(to)}`];
  return [`diff --git ${a} ${b}`, ...rename, ...(hunks.length > 0 ? [`--- ${a}`, `+++ ${b}`] : []), ...hunks, ""].join(
    "\n",
  );
}

function quoted(name: string): string {
  return `"${asBytes(name).replace(/[^ -~]|["\\]/g, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`)}"`;
}

function asBytes(text: string): string {
  return Buffer.from(text).toString("latin1");
}
