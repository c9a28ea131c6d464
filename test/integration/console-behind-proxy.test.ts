// The console as it is deployed: a browser, a proxy that ends TLS, and `handoff serve` processes on shared servers.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { request } from "node:http";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream";
import type { Browser } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { HandoffClient } from "../../service/client/client.js";
import { certificate } from "../service/app/connections.js";
import { launchBrowser } from "../service/console/launch.js";
import { installCli } from "../support/cli.js";
import { hasPrograms, hasServers, productionEnv } from "../support/servers.js";

/** Passes each request, as plain HTTP, to whichever address `upstream` holds, without the headers in `dropped`. */
async function startProxy() {
  const files = await certificate();
  const proxy = { url: "", upstream: "", dropped: [] as string[] };
  const server = createServer({ key: await readFile(files.key), cert: await readFile(files.cert) }, (from, to) => {
    const headers = Object.fromEntries(Object.entries(from.headers).filter(([name]) => !proxy.dropped.includes(name)));
    const onward = request(proxy.upstream, { method: from.method, path: from.url, headers, agent: false });
    onward.on("response", (answer) => {
      // It describes the connection behind the proxy, and would close the browser's too.
      delete answer.headers.connection;
      pipeline(answer, to.writeHead(answer.statusCode, answer.headers), () => {});
    });
    onward.on("error", () => to.destroy());
    to.on("close", () => onward.destroy());
    from.pipe(onward);
  });
  // Chromium can open a connection long before it sends a request on it.
  server.keepAliveTimeout = server.headersTimeout = server.requestTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  proxy.url = `https://handoff.localhost:${(server.address() as AddressInfo).port}`;
  return proxy;
}

describe.runIf(hasServers() && hasPrograms("chromium", "openssl"))("behind a TLS proxy", () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser?.close());

  async function start() {
    const proxy = await startProxy();
    const cli = installCli({ env: await productionEnv(), config: { publicUrl: proxy.url } });
    const first = await cli.serve();
    proxy.upstream = first.url;
    const api = new HandoffClient({ url: first.url, apiKey: first.env.HANDOFF_API_KEY });
    const context = await browser.newContext({ ignoreHTTPSErrors: true });
    onTestFinished(() => context.close());
    context.setDefaultTimeout(90_000);
    const page = await context.newPage();
    const button = (name: string) => page.getByRole("button", { name, exact: true });
    async function press(name: string) {
      await Promise.all([page.waitForEvent("load"), button(name).click()]);
      // A page holds back its updates while the pointer is on a button.
      await page.mouse.move(0, 0);
    }
    async function signIn(key: string) {
      await page.goto(proxy.url);
      await page.getByLabel("API key").fill(key);
      await press("Sign in");
    }
    return { proxy, cli, first, api, context, page, button, press, signIn };
  }

  test("the cookie is Secure, and forms and links use publicUrl", async () => {
    const { proxy, first, api, context, page, press, signIn } = await start();
    // Without this header, as from an older browser, only publicUrl tells the console that a form is its own.
    proxy.dropped = ["sec-fetch-site"];
    await signIn(first.env.HANDOFF_API_KEY);
    expect(page.url()).toBe(`${proxy.url}/console`);
    expect(await context.cookies()).toMatchObject([
      { domain: "handoff.localhost", secure: true, httpOnly: true, sameSite: "Strict" },
    ]);
    await press("Sign out");
    expect(await context.cookies()).toEqual([]);

    await api.operations.wait((await api.files.upload("w", "report.txt", "all is well")).id);
    const { url } = await api.files.link({ workspace: "w", path: "report.txt" });
    expect(new URL(url).origin).toBe(proxy.url);
    expect(await (await page.goto(url)).text()).toBe("all is well");
  });

  test("a session goes on in another API process, and ends there when its key is revoked", async () => {
    const { proxy, cli, first, api, page, button, press, signIn } = await start();
    const second = await cli.serve();
    const approver = await api.keys.create({ role: "approver", name: "on-call" });
    const asked = await api.files.upload("w", "notes.txt", "agreed", { requireApproval: true });
    expect((await api.operations.wait(asked.id)).state).toBe("awaiting_approval");
    await signIn(approver.key);
    await page.goto(`${proxy.url}/console/operations/${asked.id}`);
    await button("Approve").waitFor();

    // The process that made the cookie and the form is gone by the time that they are sent.
    proxy.upstream = second.url;
    first.server.child.kill("SIGTERM");
    expect((await first.server.ended).status).toBe(0);
    await press("Approve");
    await page.locator("#heading").getByText("Completed").waitFor();
    const other = new HandoffClient({ url: second.url, apiKey: first.env.HANDOFF_API_KEY });
    expect((await other.operations.get(asked.id)).approval).toMatchObject({ by: "on-call" });
    expect(String(await other.files.read({ workspace: "w" }, "notes.txt"))).toBe("agreed");

    await other.keys.revoke(approver.id);
    await page.goto(`${proxy.url}/console/workspaces`);
    expect(new URL(page.url()).pathname).toBe("/console/sign-in");
  });
});
