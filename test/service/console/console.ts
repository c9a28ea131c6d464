import { renameSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { HandoffClient } from "../../../service/client/client.js";
import { serve } from "../../../service/http/serve.js";
import { tarOf } from "../http/api.js";
import { BIG_OUTPUT, startRig } from "../operations/rig.js";

/** A served rig, with ways to make what a person is needed for. Operations are submitted by "operator". */
export async function startConsole(options = {}) {
  const rig = await startRig(options);
  const server = await serve(rig.service, { host: "127.0.0.1", port: 0 });
  onTestFinished(() => server.close());
  const admin = new HandoffClient({ url: server.url, apiKey: server.firstKey });
  const upload = async (workspace: string, path: string, text: string, more = {}) =>
    admin.operations.wait((await admin.files.upload(workspace, path, text, more)).id);
  return {
    ...rig,
    server,
    url: server.url,
    admin,
    upload,
    /** Imports what a script makes in an empty folder, in place of all that the workspace had. */
    replaceWith: async (workspace: string, script: string, more = {}) =>
      admin.operations.wait((await admin.files.importTar(workspace, tarOf(script), { mode: "replace", ...more })).id),
    keyFor: (role: string, more = {}) => admin.keys.create({ role, name: `a-${role}`, ...more }),

    /** Holds a run as artifact_lost, with bytes that no other workspace has. `putBack` returns them to the sandbox. */
    async lose(workspace: string, more = {}) {
      const away = join(rig.home, `away-${workspace}`);
      let folder: string;
      rig.afterSeal(async ({ handle }) => {
        folder = handle.path;
        renameSync(join(folder, "big"), away);
      });
      const held = await rig.run(workspace, rig.counted(`${BIG_OUTPUT}; sed -i "s/$/${workspace}/" big`, more));
      expect(held.hold.kind).toBe("artifact_lost");
      return { held, putBack: () => renameSync(away, join(folder, "big")) };
    },

    /** Holds an operation that wrote "ours" to each path, while the head has "theirs". */
    async collide(workspace: string, paths: string[]) {
      const writing = (text: string) => ({
        kind: "exec",
        command: ["sh", "-c", `for path; do echo ${text} > "$path"; done`, "sh", ...paths],
      });
      const point = rig.pauseBefore("call:launch");
      const { id } = await rig.submit(workspace, { ...writing("ours"), task: "side" });
      await point.reached;
      await rig.run(workspace, writing("theirs"));
      point.open();
      const held = await rig.settle(id);
      expect(held.hold.kind).toBe("conflict");
      return held;
    },
  };
}

/** What a browser would send, without one. */
export function visitorOf(url: string, cookie = "", token = "") {
  const send = async (path: string, init = {}) => {
    const response = await fetch(`${url}/console${path}`, {
      redirect: "manual",
      ...init,
      headers: { cookie, ...init.headers },
    });
    const { status, headers } = response;
    const text = await response.text();
    return {
      status,
      headers,
      text,
      location: headers.get("location"),
      code: /role="alert".*?"cause">(\w+)/s.exec(text)?.[1],
    };
  };
  const post = (path: string, fields = {}, headers: object = { origin: url }) =>
    send(path, {
      method: "POST",
      body: new URLSearchParams([["token", token], ...pairsOf(fields)].slice("token" in fields ? 1 : 0)),
      headers,
    });
  return { cookie, token, get: send, post };
}

function pairsOf(fields: object) {
  return Object.entries(fields).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
}

export async function signIn(url: string, key: string) {
  const { headers } = await visitorOf(url).post("/sign-in", { key });
  const [cookie] = headers.get("set-cookie").split(";");
  const { text } = await visitorOf(url, cookie).get("/workspaces");
  return visitorOf(url, cookie, /name="token" value="(\w+)"/.exec(text)[1]);
}
