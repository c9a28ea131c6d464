import { execFileSync } from "node:child_process";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { operator, shortcuts } from "../../support/service.js";
import { handsOn, withBrowser } from "./browsing.js";

const LOCAL = { adapter: "local", isolation: "none" };

describe.runIf(hasPrograms("chromium"))("finding things in a browser", () => {
  const open = withBrowser();

  test("a file's history, its changes and their operations link to each other, and .git is one line", async () => {
    const { page, visit, press, textOf, upload, replaceWith, loading } = await open();
    await upload("w", "src/a", "one\n");
    const objects = "mkdir -p .git/objects src; for n in $(seq 1 60); do echo $n > .git/objects/$n; done";
    const { id } = await replaceWith("w", `${objects}; echo two > src/a; echo > work`, { baseVersion: 1 });
    await upload("w", "other", "other");
    const changed = () => page.locator(".change .subject").allInnerTexts();

    await visit("/workspaces/w");
    expect(await textOf("#v2")).toContain("import (replace)");
    await press("Changes in v2", "link");
    expect(await changed()).toEqual(["src/a", "work", ".git"]);
    await press("What changed in it", "link");
    expect(await changed()).toContain(".git/objects/1");

    await visit("/workspaces/w/versions/head/files?path=src/a");
    await press("History", "link");
    expect(await page.locator("tbody tr").allInnerTexts()).toEqual([
      expect.stringMatching(/v2\s+Modified\s+import \(replace\)/),
      expect.stringMatching(/v1\s+Added/),
    ]);
    await press("Modified", "link");
    await page.getByLabel("Against version").fill("0");
    await press("Compare");
    expect([await changed(), await textOf(".lines")]).toEqual([["src/a"], expect.not.stringContaining("-one")]);
    await press("import (replace)", "link");
    expect([page.url().includes(id), await changed()]).toEqual([true, ["src/a", "work", ".git"]]);
    await press("Before", "link");
    expect(await textOf(".lines")).toContain("one");
    await page.goBack();
    await loading(page.getByRole("link", { name: "History" }).first().click());
    expect(await textOf("h1")).toBe("History of src/a");

    const hooks = "mkdir -p .git/hooks; echo run | tee .git/hooks/pre-commit > .git/hooks/update.sample";
    await visit(`/operations/${(await replaceWith("hooked", `${objects}; ${hooks}`)).id}`);
    expect((await changed()).filter((path) => path.startsWith(".git/"))).toEqual([
      ".git/hooks",
      ".git/hooks/pre-commit",
    ]);

    await visit("/workspaces/w/versions/head/files?path=src");
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download as tar.gz").click()]);
    expect(String(execFileSync("tar", ["-tzf", await download.path()]))).toBe("src/\nsrc/a\n");
  });

  test("filters are forgiving, rows give their reason, and long names fit", async () => {
    const { page, visit, press, textOf, upload, submit, lose, admin } = await open();
    const long = `Shop_${"x".repeat(95)}`;
    await upload(long, "a", "one", { task: long });
    const failed = await upload(long, "a", "two", { task: "Nightly" });
    const plain = await upload("Shop", "a", "one");
    const { held } = await lose("held");
    const blocked = await submit("held", { kind: "revert", version: 0, task: "other" });
    const listed = async (workspace: string, task = "", state = "") => {
      await page.getByLabel("Workspace").fill(workspace);
      await page.getByLabel("Task").fill(task);
      await page.getByLabel("State").selectOption(state);
      await press("Filter");
      return page.locator("tbody tr").evaluateAll((rows) => rows.map(({ id }) => id));
    };
    await visit("/operations");
    expect(await listed(" shop ")).toHaveLength(3);
    expect(await listed("Shop")).toEqual([plain.id]);
    expect(await listed("s_op")).toEqual([]);
    expect(await listed("", "", "blocked")).toEqual([blocked.id]);
    expect(await textOf("tbody .reason")).toContain(held.id);
    expect(await listed("P_X", "night")).toEqual([failed.id]);
    expect(await textOf("tbody .reason")).toMatch(/already exists.* \(target_exists\)/);
    await admin.holds.abandon(held.id);

    const overflow = () =>
      page.evaluate(
        () =>
          [document.documentElement, ...document.querySelectorAll(".card")].filter(
            (box) => box.scrollWidth > box.clientWidth,
          ).length,
      );
    for (const width of [1240, 360]) {
      await page.setViewportSize({ width, height: 700 });
      for (const path of ["/operations", `/workspaces/${long}/history?path=a`]) {
        await visit(path);
        expect([path, width, await overflow()]).toEqual([path, width, 0]);
      }
    }
    const tops = await page
      .locator(".bar nav a")
      .evaluateAll((links) => links.map((link) => link.getBoundingClientRect().top));
    expect(tops).toEqual([0, 0, 0, 3, 3, 3].map((first) => tops[first]));
    expect(await textOf(".who")).toContain("operator in default");
  });

  test("a drain names tenants, has a report with an address, and reaches a removed environment", async () => {
    const rig = await open({ config: { defaultEnvironment: "old", environments: { old: LOCAL, next: LOCAL } } });
    const { page, visit, press, textOf, service, sandboxes, admin } = rig;
    for (const tenant of ["default", "acme"]) await shortcuts(service, { ...operator, tenant }).sh("site", "true");
    const { config } = service.context;
    config.defaultEnvironment = "next";
    for (const tenant of ["default", "acme"])
      await service.workspaces.put({ ...operator, tenant }, "site", { environment: "old" });
    delete config.environments.old;

    await visit("/sandboxes");
    expect(await textOf("#environments")).toContain("old · no longer in the config");
    await press("Drain old", "link");
    await page.getByLabel("Point its workspaces at").selectOption("next");
    await press("Show what would happen");
    expect(await textOf("#tally")).toMatch(/dry run.*2 sandboxes ready to release/);
    expect(await sandboxes()).toMatchObject([{ retiring: false }]);
    await press("Drain old");
    await page.locator("#tally").getByText("2 sandboxes released, 0 busy").waitFor();

    await press("Back to sandboxes", "link");
    await page.goBack();
    expect(await textOf("#tally")).toContain("2 sandboxes released");
    expect(await page.locator("td[data-label=Tenant]").allInnerTexts()).toEqual(["default", "acme"]);
    expect(await page.locator(".facts li").allInnerTexts()).toEqual(["site of tenant default", "site of tenant acme"]);
    expect(await page.locator("tr", { hasText: "acme" }).getByRole("link").count()).toBe(0);
    expect((await admin.workspaces.get("site")).settings.environment).toBe("next");
  });

  test("a tab never shows a later sign-in's data under its own name", async () => {
    const { page, url, visit, textOf, upload, keyFor, service } = await open();
    await shortcuts(service, { ...operator, tenant: "acme" }).run("theirs", { kind: "revert", version: 0 });
    await visit("/workspaces");
    const second = handsOn(await page.context().newPage(), url);
    await second.visit("/sign-in");
    await second.signIn((await keyFor("reader", { tenant: "acme" })).key);
    await page.bringToFront();
    await upload("ours", "a", "a");
    await page.locator("#signed-out").waitFor();
    expect([await textOf(".who"), await textOf("main")]).toEqual([
      expect.stringContaining("in default"),
      expect.not.stringContaining("theirs"),
    ]);
    await page.reload();
    expect([await textOf(".who"), await textOf("main")]).toEqual([
      expect.stringContaining("in acme"),
      expect.stringContaining("theirs"),
    ]);
  });

  test("Replace and Recover answer while their work is still under way", async () => {
    const { page, visit, press, textOf, submit, sandboxes, lose, pauseBefore, ended, service } = await open();
    // The longest wait that each was given, since a test cannot time it.
    const waits: number[] = [];
    const [{ replace }, { recover }] = [service.sandboxes, service.holds];
    service.sandboxes.replace = (actor, id, waiting) => waits.push(waiting.seconds) && replace(actor, id, waiting);
    service.holds.recover = (actor, id, body, waiting) =>
      waits.push(waiting.seconds) && recover(actor, id, body, waiting);

    const running = pauseBefore("call:launch");
    await submit("w", { kind: "exec", command: ["true"] });
    await running.reached;
    await visit(`/sandboxes/${(await sandboxes())[0].id}`);
    await press("Replace");
    expect(await textOf("#retiring")).toContain("released once the operation that is using it ends");
    running.open();
    await page.locator("#details").getByText("Released").waitFor();

    const { held, putBack } = await lose("held");
    putBack();
    const committing = pauseBefore("write:operation.commit");
    await visit(`/operations/${held.id}`);
    await press("Recover");
    expect(await textOf("#told")).toContain("still under way");
    committing.open();
    await ended(held.id);
    await page.locator("#told").waitFor({ state: "detached" });
    expect(waits).toEqual([2, 2]);
  });

  test("the oldest kept version has its changes, and a deleted workspace says so", async () => {
    const { page, visit, press, textOf, upload, admin } = await open({}, { expects: [404] });
    await upload("w", "a", "one");
    const { id } = await upload("w", "b", "two");
    await admin.workspaces.set("w", { retention: { keepVersions: 1 } });
    expect((await admin.maintenance.gc()).versionsPruned).toBe(1);
    await visit("/workspaces/w");
    await press("Changes in v2", "link");
    expect(await textOf("#pruned")).toContain("Retention has removed v1");
    expect(await page.locator(".change .subject").allInnerTexts()).toEqual(["a", "b"]);

    await upload("second", "a", "one");
    for (const [workspace, path] of [
      ["second", "/workspaces/second"],
      ["w", `/operations/${id}`],
    ]) {
      await visit(path);
      await admin.workspaces.delete(workspace);
      await page.locator("#deleted").waitFor();
      expect(await textOf("#connection")).toBe("Deleted");
    }
  });
});
