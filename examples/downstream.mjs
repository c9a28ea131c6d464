// One workspace builds and tags, a webhook wakes a second that imports by tag and runs, and the result is published
// with its provenance. It needs an operator's key, and "webhooks": { "allowHosts": ["127.0.0.1"] } in the config.
//   HANDOFF_URL=… HANDOFF_API_KEY=… node examples/downstream.mjs FOLDER
import { once } from "node:events";
import { mkdir, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { HandoffClient } from "sandbox-handoff/client";
import { Webhook } from "standardwebhooks";

const handoff = new HandoffClient();
const folder = process.argv[2] ?? "published";

async function complete(workspace, request, idempotencyKey) {
  const operation = await handoff.run(workspace, request, { idempotencyKey });
  if (operation.state !== "completed") throw new Error(`handoff show ${operation.id}`);
  return operation;
}

const build = (script, path) => ({ kind: "exec", command: ["sh", "-c", script], outputs: [{ path, clean: true }] });

// An event may arrive twice. Its id as the idempotency key makes the second time do nothing new.
async function buildApp({ workspace, data }, id) {
  const from = { workspace, version: data.tag, path: "dist" };
  await complete(
    "app",
    { kind: "import", from, prefix: "vendor/lib", mode: "replace", overwrite: true },
    `${id} import`,
  );
  return complete("app", build("node vendor/lib/greet.js > report.txt", "report.txt"), `${id} build`);
}

const receiver = createServer(async (request, response) => {
  try {
    const event = new Webhook(webhook.secret).verify(await text(request), request.headers);
    receiver.emit("built", await buildApp(event, request.headers["webhook-id"]));
    response.end();
  } catch (error) {
    console.error(error.message);
    response.writeHead(500).end();
  }
});
await once(receiver.listen(0, "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${receiver.address().port}/`;
const webhook = await handoff.webhooks.create({ url, workspace: "lib", types: ["tag.created", "tag.moved"] });
const built = once(receiver, "built");

const lib = await complete("lib", build(`mkdir dist; echo "console.log('built $(date)')" > dist/greet.js`, "dist"));
await handoff.tags.set("lib", "stable", { version: lib.handoff.version, move: true });
const [app] = await built;
await handoff.webhooks.delete(webhook.id);
receiver.close().closeAllConnections();

await mkdir(folder, { recursive: true });
await handoff.files.download({ operation: app.id }, "report.txt", `${folder}/report.txt`);
await writeFile(`${folder}/report.intoto.json`, JSON.stringify(await handoff.attestations.get(app.id)));
await writeFile(`${folder}/handoff.pem`, (await handoff.attestations.keys())[0].publicKey);
console.log(`Anyone can now check it, with no service. In ${folder}:`);
console.log("handoff verify report.txt --attestation report.intoto.json --key handoff.pem");
