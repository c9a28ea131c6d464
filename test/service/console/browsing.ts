import type { Browser, Page } from "playwright-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { startConsole } from "./console.js";
import { launchBrowser } from "./launch.js";

/** What a person does on a page. */
export function handsOn(page: Page, url: string) {
  const loading = (action: Promise<unknown>) => Promise.all([page.waitForEvent("load"), action]);
  const press = async (name: string, role = "button") => {
    await loading(page.getByRole(role, { name, exact: true }).click());
    await page.mouse.move(0, 0);
  };
  const visit = (path: string) => page.goto(`${url}/console${path}`);
  return {
    page,
    loading,
    press,
    visit,
    textOf: (selector: string) => page.locator(selector).innerText(),
    async signIn(key: string) {
      await page.getByLabel("API key").fill(key);
      await press("Sign in");
    },
  };
}

/** Starts one browser for the suite. The function that it returns opens a new console there, as an operator. */
export function withBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser?.close());

  /** Anything that the browser complains of fails the test, such as a policy violation or a status not in `expects`. */
  return async (options = {}, { javaScriptEnabled = true, expects = [409] } = {}) => {
    const rig = await startConsole(options);
    const context = await browser.newContext({ javaScriptEnabled });
    context.setDefaultTimeout(90_000);
    const hands = handsOn(await context.newPage(), rig.url);
    const complaints: string[] = [];
    hands.page.on("pageerror", (error) => complaints.push(error.message));
    hands.page.on("console", (message) => {
      const expected = expects.some((status) => message.text().includes(`status of ${status}`));
      if (message.type() === "error" && !expected) complaints.push(message.text());
    });
    onTestFinished(async () => {
      await context.close();
      expect(complaints).toEqual([]);
    });
    await hands.page.goto(rig.url);
    await hands.signIn((await rig.keyFor("operator")).key);
    return { ...rig, ...hands };
  };
}
