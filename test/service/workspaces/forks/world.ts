import { expect } from "vitest";
import { operator, shortcuts } from "../../../support/service.js";
import { type Files, upload, type World } from "../../maintenance/world.js";

/** Numbered lines, with some replaced. */
export function text(changes: Record<number, string> = {}): string {
  return Array.from({ length: 12 }, (_, index) => `${changes[index + 1] ?? `line ${index + 1}`}\n`).join("");
}

/** Forks, edits and merges that need no sandbox. */
export function forking(world: Pick<World, "service">, actor = operator) {
  const { service } = world;
  const { run, files } = shortcuts(service, actor);
  const merge = (workspace: string, from: string, more = {}) => {
    const [name, version] = from.split("@");
    return run(workspace, { kind: "merge", from: { workspace: name, version: version && Number(version) }, ...more });
  };
  return {
    files,
    merge,
    fork: (workspace: string, name: string) => service.workspaces.fork(actor, workspace, { name }),
    /** Null removes a file. */
    async change(workspace: string, changes: Record<string, string | null>, more = {}) {
      const all = Object.entries({ ...(await files(workspace).catch(() => ({}))), ...changes });
      const kept = Object.fromEntries(all.filter(([, value]) => value !== null)) as Files;
      const tree = await upload(service, kept, actor);
      return run(workspace, { kind: "import", tree, mode: "replace", overwrite: true, ...more });
    },
    async merged(workspace: string, from: string) {
      const operation = await merge(workspace, from);
      expect(operation.state, JSON.stringify(operation.error ?? operation.hold?.conflicts)).toBe("completed");
      return files(workspace);
    },
    resolve: ({ id, hold }, choices: object, more = {}) =>
      service.holds.merge(actor, id, { hold: hold.digest, choices, ...more }),
  };
}
