// You make the Daytona sandbox and run your own agent in it. Handoff only stores and restores its files.
//   DAYTONA_API_KEY=… HANDOFF_URL=… HANDOFF_API_KEY=… node examples/daytona-checkpoint.mjs [WORKSPACE]
//
// The service's config must let your tenant attach such sandboxes:
//   { "environments": { "daytona": { "adapter": "daytona",
//       "attach": { "default": { "roots": ["/home/daytona"], "labels": { "team": "example" } } } } } }
import { Daytona } from "@daytonaio/sdk";
import { HandoffClient } from "sandbox-handoff/client";

const daytona = new Daytona({ otelEnabled: false, useDeprecatedPolling: true });
const handoff = new HandoffClient();
const workspace = process.argv[2] ?? "daytona-example";
const root = "/home/daytona/project";

async function turn(mode, command) {
  const sandbox = await daytona.create({ labels: { team: "example" } });
  await sandbox.process.executeCommand(`mkdir -p ${root}`);
  const attached = await handoff.sandboxes.attach({
    environment: "daytona",
    externalId: sandbox.id,
    root,
    workspace,
    mode,
  });

  const { result } = await sandbox.process.executeCommand(command, root);
  process.stdout.write(result);

  const checkpoint = await handoff.run(workspace, { kind: "checkpoint", outputs: [{ path: "notes.txt" }] });
  // Until the checkpoint has completed, the sandbox holds the only copy, so it stays.
  if (checkpoint.state !== "completed")
    throw new Error(`Keep sandbox ${sandbox.id}; see: handoff show ${checkpoint.id}`);
  console.log(`version ${checkpoint.handoff.version} is verified`);
  await handoff.sandboxes.detach(attached.id);
  await sandbox.delete();
}

await turn("adopt", "echo 'from the first sandbox' > notes.txt");
await turn("restore", "echo 'from the second sandbox' >> notes.txt; cat notes.txt");
