import { describe, expect, onTestFinished, test } from "vitest";
import { startDaytona } from "../../fakes/daytona/index.js";
import { hasEngine, suiteEngine } from "../../support/engine.js";
import { hasPrograms } from "../../support/servers.js";
import { startSshd } from "../../support/sshd.js";
import { noise } from "../http/api.js";
import { startSites } from "./fixture.js";

async function carriesEverything(environment: object, env = {}) {
  const { site, preview, client } = await startSites({ config: { environments: { box: environment } }, env });
  const web = await site();
  const { send, webSocket, port } = await preview(web);
  expect(port).toBe(web.ports[0]);

  const socket = await webSocket();
  await socket.hears("hello");
  const body = noise(1_500_000);
  const paths = ["/a", "/b?c=d", "/e"];
  const [echo, ...pages] = await Promise.all([
    send("/echo", { method: "PUT", body }),
    ...paths.map((path) => send(path)),
  ]);
  expect(echo.bytes.equals(body)).toBe(true);
  expect(pages.map(({ json }) => json.url)).toEqual(paths);

  // A turn pauses the server, and its connections outlast that.
  expect((await client.exec("w", "echo 1 > file")).operation.state).toBe("completed");
  socket.socket.write(" again");
  await socket.hears("hello again");

  await client.processes.stop(web.id);
  await socket.closed;
  expect((await send()).code).toBe("process_ended");
}

test("local, with no isolation", () => carriesEverything({ adapter: "local", isolation: "none" }));

describe.runIf(hasPrograms("bwrap"))("under bubblewrap", () => {
  test("local, with no network", () => carriesEverything({ adapter: "local", network: false }));

  test("two sandboxes with no network use one port, and each preview reaches its own", async () => {
    const { site, preview } = await startSites({
      config: { environments: { box: { adapter: "local", network: false } } },
    });
    const previews = [];
    for (const task of ["a", "b"]) previews.push(await preview(await site("web", ["5173"], { task, port: 5173 })));
    await previews[0].send();
    expect([(await previews[0].counts()).requests, (await previews[1].counts()).requests]).toEqual([1, 0]);
  });

  test("Daytona's stand-in, where no runner outlasts a call, with no network", async () => {
    const daytona = await startDaytona();
    onTestFinished(() => daytona.close());
    await carriesEverything({ ...daytona.environment, network: false }, daytona.env);
  });
});

test.runIf(hasPrograms("sshd", "ssh"))("ssh", async () => {
  const sshd = await startSshd();
  onTestFinished(() => sshd.close());
  await carriesEverything(sshd.environment);
});

describe.runIf(hasEngine())("in a container", () => {
  const engine = suiteEngine();
  test("docker, with no network", () => carriesEverything({ ...engine().environment, network: false }));
});
