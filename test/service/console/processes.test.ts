import { expect, onTestFinished, test } from "vitest";
import { installCli } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { startSites } from "../previews/fixture.js";
import { signIn } from "./console.js";
import { launchBrowser } from "./launch.js";

test.runIf(hasPrograms("chromium"))(
  "in a browser, a process is followed, typed into, previewed and stopped",
  async () => {
    const { url, admin, client, portsOf } = await startSites();
    const { process } = await client.processes.start("w", "web", "node site.cjs 0 & exec sed -u 's/^/heard /'");
    const [port] = await portsOf(process);
    const browser = await launchBrowser();
    onTestFinished(() => browser.close());
    const page = await (await browser.newContext()).newPage();
    page.setDefaultTimeout(90_000);
    const press = (name: string, role = "button") =>
      Promise.all([page.waitForEvent("load"), page.getByRole(role, { name, exact: true }).click()]);
    await page.goto(url);
    await page.getByLabel("API key").fill(admin.key);
    await press("Sign in");
    await press("Processes", "link");
    await press("web", "link");

    await page.setViewportSize({ width: 360, height: 700 });
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(360);

    await page.getByLabel("Input").fill("<b>typed</b>");
    await press("Send");
    await client.processes.input("w", "web", "later\n");
    await page.locator("#stdout", { hasText: /heard <b>typed<\/b>\nheard later/ }).waitFor();

    await press("Make a preview");
    const [visit] = await Promise.all([page.context().waitForEvent("page"), page.locator("#preview").click()]);
    const { port: reached, headers } = JSON.parse(await visit.locator("pre").innerText());
    expect([reached, headers.cookie, headers.referer]).toEqual([port, undefined, undefined]);
    await press("Revoke its previews");
    expect((await visit.reload()).status()).toBe(404);

    await press("Stop…", "link");
    await press("Stop");
    expect(await page.locator("#heading").innerText()).toContain("Stopped");
  },
);

test("an approver sees all that would be typed, and a process's variables; a reader is offered nothing", async () => {
  const { url, admin, client, as } = await startSites();
  const { process } = await client.processes.start("w", "shell", ["sh"]);
  const content = `${"# harmless\n".repeat(100)}rm -rf data\n`;
  const submit = async (request: object) =>
    (await client.operations.wait((await client.operations.submit("w", { ...request, requireApproval: true })).id)).id;
  const asked = [
    [await submit({ kind: "input", process: "shell", content: btoa(content), encoding: "base64" }), "rm -rf data"],
    [await submit({ kind: "exec", task: "b", command: ["sh"], stdin: { content } }), "rm -rf data"],
    [await submit({ kind: "start", task: "c", name: "p", command: ["sh"], env: { ENV: "first.sh" } }), "first.sh"],
  ];
  const reader = await signIn(url, (await as("reader")).key);
  const cli = installCli({ env: { HANDOFF_URL: url, HANDOFF_API_KEY: admin.key } });
  for (const [id, expected] of asked) {
    expect((await reader.get(`/operations/${id}`)).text).toContain(expected);
    expect((await cli.run(["show", id])).stdout).toContain(expected);
  }

  expect((await reader.get(`/processes/${process.id}`)).text).not.toMatch(/Stop…|Make a preview|Send/);
  for (const verb of ["input", "preview", "revoke", "stop"]) {
    expect((await reader.post(`/processes/${process.id}/${verb}`)).code).toBe("forbidden");
  }
});
