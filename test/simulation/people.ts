import { labelled } from "../../exporters/format/digest.js";
import { type Entry, encodeNode } from "../../exporters/format/tree.js";
import { type OperationInput, operationRequest } from "../../service/api/requests.js";
import type { Actor, Service } from "../../service/app/service.js";
import { maintenanceOf } from "../../service/maintenance/maintenance.js";
import type { Files } from "./provider.js";
import type { World } from "./world.js";

export const NO_WAIT = { seconds: 0 };

export function person(name: string): Actor {
  return { tenant: "default", name, role: "operator", local: true };
}

export async function submit(service: Service, workspace: string, request: OperationInput, key?: string) {
  return (await service.operations.submit(person("agent"), workspace, operationRequest.parse(request), key)).operation;
}

/** Uploads files whose paths are at most one folder deep, and returns the tree to import. */
export async function upload(world: World, service: Service, files: Files): Promise<string> {
  const staging = service.context.content("default").stage();
  const addFolder = async (prefix: string) => {
    const inside = Object.keys(files).filter((path) => path.startsWith(prefix));
    const entries: Entry[] = [];
    for (const name of new Set(inside.map((path) => path.slice(prefix.length).split("/")[0]).sort())) {
      const text = files[prefix + name];
      const common = { name, mtime: 1e15 };
      if (text === undefined) {
        entries.push({ type: "folder", mode: 0o755, ...common, ...(await addFolder(`${prefix}${name}/`)) });
      } else {
        const bytes = (async function* () {
          yield Buffer.from(text, "latin1");
        })();
        entries.push({ type: "file", mode: 0o644, ...common, ...(await staging.addFile(bytes)) });
      }
    }
    const { ref, bytes } = encodeNode(entries);
    await staging.addNode(ref.node, bytes);
    return ref;
  };
  const tree = labelled((await addFolder("")).node);
  await staging.finish();
  world.checker.uploads.set(tree, files);
  return tree;
}

/** Imports files, and works until that has ended. */
export async function fill(world: World, workspace: string, files: Files) {
  await world.ask(async (service) =>
    submit(service, workspace, { kind: "import", overwrite: true, tree: await upload(world, service, files) }),
  );
}

/** With no grace at all, so that only the ledger's rules keep needed content. */
export function collect({ context }: Service) {
  return maintenanceOf(context).gc({ dryRun: false, graceSeconds: 0 });
}
