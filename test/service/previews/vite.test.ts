import { realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { installCli, tempFolder } from "../../support/cli.js";
import { hasPrograms } from "../../support/servers.js";
import { launchBrowser } from "../console/launch.js";

const VITE = realpathSync(dirname(createRequire(import.meta.url).resolve("vite/package.json")));

/** It has no Vite config, so previews must suit Vite's defaults. */
const APP = {
  "package.json": JSON.stringify({ type: "module", scripts: { dev: `node ${join(VITE, "bin/vite.js")}` } }),
  "index.html": '<!doctype html><h1></h1><input><script type="module" src="/src/main.ts"></script>',
  "src/style.css": "h1 { color: rgb(1, 2, 3) }",
  "src/title.ts": 'export const title: string = "First";',
  "src/main.ts": `import "./style.css";
    import { title } from "./title";
    const show = (text: string) => (document.querySelector("h1")!.textContent = text);
    show(title);
    import.meta.hot?.accept("./title", (next) => show(next?.title));`,
};

test.runIf(hasPrograms("chromium", "bwrap"))(
  "a browser shows a Vite app from a sandbox with no network, and later turns hot-reload it",
  async () => {
    const local = { adapter: "local", network: false, mounts: [dirname(VITE)] };
    const cli = await installCli({ config: { environments: { local } } }).serve();
    const W = ["-w", "site"];
    await cli.run(["push", tempFolder(APP), ...W]);
    onTestFinished(async () => void (await cli.run(["workspaces", "delete", "site"])));
    const started = await cli.run(["start", "web", ...W, "--port", "5173", "--", "npm", "run", "dev"]);
    expect(started.stderr).toContain("handoff preview web -w site");
    const url = (await cli.run(["preview", "web", ...W])).stdout.trim();

    const browser = await launchBrowser();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    page.setDefaultTimeout(90_000);
    const connected = page.waitForEvent("console", (message) => message.text() === "[vite] connected.");
    await page.goto(url);
    await page.getByRole("heading", { name: "First" }).waitFor();
    await connected;
    await page.getByRole("textbox").fill("typed before");
    let loads = 0;
    page.on("load", () => loads++);

    await cli.run(["run", ...W, "--", "sed", "-i", "s/First/Second/", "src/title.ts"]);
    await page.getByRole("heading", { name: "Second" }).waitFor();

    // Another task's edit reaches the server's files at this task's next turn.
    await cli.run(["write", "src/style.css", ...W, "--task", "design", "--overwrite"], {
      stdin: "h1 { color: rgb(4, 5, 6) }",
    });
    const fetching = 'fetch("http://localhost:5173/src/title.ts").then((r) => r.text()).then(console.log)';
    expect((await cli.run(["run", ...W, "--", "node", "-e", fetching])).stdout).toContain('"Second"');
    await page.waitForFunction('getComputedStyle(document.querySelector("h1")).color === "rgb(4, 5, 6)"');

    expect([loads, await page.getByRole("textbox").inputValue()]).toEqual([0, "typed before"]);
    expect((await cli.run(["logs", "--process", "web", ...W])).stdout).toContain("hmr update");
    await cli.run(["stop", "web", ...W]);
    await page.goto(url);
    expect(await page.locator("body").innerText()).toContain("[process_ended]");
  },
);
