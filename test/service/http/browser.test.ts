import { chromium } from "playwright-core";
import { describe, expect, onTestFinished, test } from "vitest";
import { findProgram, hasPrograms } from "../../support/servers.js";
import { startApi } from "./api.js";

const SCRIPT = '<script>document.getElementById("text").textContent = "ran"</script>';
const PAGES = {
  "page.html": `<p id="text">stored</p>${SCRIPT}`,
  "drawing.svg": `<svg xmlns="http://www.w3.org/2000/svg"><text id="text">stored</text>${SCRIPT}</svg>`,
};

describe.runIf(hasPrograms("chromium"))("in a browser", () => {
  test("a link shows a stored page with no key, in an origin of its own and without running it", async () => {
    const { admin } = await startApi();
    const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
    const browser = await chromium.launch({ executablePath: findProgram("chromium"), args });
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    const shown = () => page.evaluate(() => [document.getElementById("text").textContent, origin]);
    for (const [path, markup] of Object.entries(PAGES)) {
      await admin.put(path, markup);
      await page.goto((await admin.ok("POST", "/links", { workspace: "w", path })).url);
      expect(await shown()).toEqual(["stored", "null"]);
    }
    await page.goto(`data:text/html,${encodeURIComponent(PAGES["page.html"])}`);
    expect((await shown())[0]).toBe("ran");
  });
});
