import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { POLL } from "../lifecycle/world.js";
import { BIG_TEXT } from "../operations/rig.js";
import { withBrowser } from "./browsing.js";

const SECRET = {
  config: { secrets: { DEPLOY_TOKEN: { env: "DEPLOY_TOKEN", tenants: ["default"] } } },
  env: { DEPLOY_TOKEN: "hunter2" },
};

describe.runIf(hasPrograms("chromium"))("in a browser", () => {
  const open = withBrowser();

  test("an approval arrives by itself, and is given by keyboard alone", async () => {
    const { page, run, counted, loading, textOf, executions, get } = await open(SECRET);
    await page.getByText("Nothing needs you").waitFor();
    const request = counted("echo done", {
      requireApproval: true,
      secrets: ["DEPLOY_TOKEN"],
      env: { REGION: "eu west" },
    });
    const { id, operationDigest } = await run("w", request);
    await page.getByText("1 approval").waitFor();

    const focused = () => page.evaluate(() => document.activeElement.textContent);
    const enter = async (name: string) => {
      await page.keyboard.press("Tab");
      expect(await focused()).toBe("Skip to content");
      await page.keyboard.press("Enter");
      for (let tabs = 0; tabs < 12 && (await focused()) !== name; tabs++) await page.keyboard.press("Tab");
      expect(await focused()).toBe(name);
      await loading(page.keyboard.press("Enter"));
    };
    await page.reload();
    await enter("Read and decide");
    const covered = await textOf("#decision");
    for (const part of [
      request.command[2],
      "'REGION=eu west'",
      "DEPLOY_TOKEN",
      '"local"',
      "whole workspace",
      operationDigest,
    ]) {
      expect(covered).toContain(part);
    }
    expect(executions()).toBe(0);
    await enter("Approve");
    await page.locator("#heading").getByText("Completed").waitFor();
    expect((await get(id)).approval).toMatchObject({ by: "a-operator", digest: operationDigest });
    expect(executions()).toBe(1);
  });

  test("without JavaScript, a write is approved from its diff, one hold recovered and another re-executed", async () => {
    const rig = await open(SECRET, { javaScriptEnabled: false });
    const { page, press, visit, textOf } = rig;
    await rig.upload("w", "a.txt", "old\n");
    const write = await rig.run("w", {
      kind: "write",
      path: "a.txt",
      content: "new\n",
      overwrite: true,
      requireApproval: true,
    });
    await visit(`/operations/${write.id}`);
    expect(await textOf("#proposal")).toMatch(/-old[^+]*\+new/);
    await press("Approve");
    await rig.ended(write.id);
    expect(await rig.files("w")).toEqual({ "a.txt": "new\n" });

    const found = await rig.lose("found");
    await visit("");
    await press("Recover");
    await expect.poll(async () => (await rig.get(found.held.id)).hold.lastLook, POLL).not.toBeNull();
    await page.reload();
    expect(await textOf("#decision")).toContain("Last look");
    found.putBack();
    await press("Recover");
    await rig.ended(found.held.id);
    await page.reload();
    expect(await textOf("#heading")).toContain("Completed");
    expect(await rig.files("found")).toEqual({ big: BIG_TEXT.replaceAll("\n", "found\n") });
    expect(rig.executions()).toBe(1);

    const { held } = await rig.lose("lost", { secrets: ["DEPLOY_TOKEN"] });
    await visit(`/operations/${held.id}`);
    expect(await textOf("main")).not.toMatch(/retry/i);
    await press("Re-execute…", "link");
    const warning = await textOf("main");
    for (const part of ["already run once", held.request.command[2], "DEPLOY_TOKEN"]) expect(warning).toContain(part);
    expect(warning).not.toContain("hunter2");
    await page.getByRole("button", { name: "Re-execute" }).click();
    expect(await page.locator("form:invalid").count()).toBe(1);
    expect((await rig.get(held.id)).state).toBe("held");
    await page.getByLabel("I understand").check();
    await press("Re-execute");
    const { supersededBy } = await rig.get(held.id);
    expect(page.url()).toContain(supersededBy);
    expect((await rig.ended(supersededBy)).state).toBe("completed");
    expect(rig.executions()).toBe(3);
  });

  test("a conflict is merged with a choice for each path, and never against a head that was not seen", async () => {
    const { page, press, visit, collide, upload, files, textOf } = await open();
    await collide("w", ["a", "two\nlines"]);
    await visit("");
    await press("Merge…", "link");
    const [first, second] = await page.locator("fieldset").all();
    expect(await first.innerText()).toMatch(/This operation's.*The head's.*-theirs.*\+ours/s);
    await first.getByLabel("The head's").check();
    await second.getByLabel("This operation's").check();

    await upload("w", "a", "later\n", { overwrite: true });
    await press("Merge");
    expect(await textOf("[role=alert]")).toContain("head_moved");
    expect(await first.innerText()).toContain("later");
    expect([await first.locator(":checked").count(), await second.locator(":checked").count()]).toEqual([0, 1]);
    await first.getByLabel("The head's").check();
    await press("Merge");
    expect(await textOf("#heading")).toContain("Completed");
    expect(await files("w")).toEqual({ a: "later\n", "two\nlines": "ours\n" });
  });

  test("a fork is merged back, with one file by line and one typed in", async () => {
    const { page, press, visit, upload, admin, files, textOf } = await open();
    const write = async (workspace: string, a: string, b: string) => {
      for (const [path, text] of Object.entries({ a, b })) await upload(workspace, path, text, { overwrite: true });
    };
    await write("w", "1\n2\n3\n", "base\r\n");
    await admin.workspaces.fork("w", { name: "fork" });
    await write("fork", "fork\n2\n3\n", "fork\r\n");
    await write("w", "1\n2\nmain\n", "\r\n</textarea>\r\n");
    await visit("/workspaces/fork");
    await press("Merge back…", "link");
    expect(await textOf("main")).toMatch(/held until someone chooses for 2 paths.*\+fork/s);
    await upload("fork", "unseen", "1");
    await press("Merge");
    await press("Merge…", "link");
    const [first, second] = await page.locator("fieldset").all();
    await first.getByLabel("Both, merged by line").check();
    expect(await second.getByLabel("Both, merged by line").count()).toBe(0);
    await second.getByLabel("Text that you type").check();
    const area = second.getByRole("textbox");
    await area.fill(`${await area.inputValue()}fork\n`);
    await press("Merge");
    expect(await textOf("#handoff")).toMatch(/merged by line.*given content/s);
    expect(await files("w")).toEqual({ a: "fork\n2\nmain\n", b: "\r\n</textarea>\r\nfork\r\n" });
  });

  test("markup, terminal escapes and bidi controls stay visible text", async () => {
    const { page, visit, run, textOf, admin } = await open();
    const markup = `"><img src=x onerror=alert(1)><b id=injected>&amp;`;
    const [name, shown] = [`${markup}\u001b[2J\u202etxt`, `${markup}\\e[2J\\u{202e}txt`];
    const script = 'printf %s "$1" | tee "$1"';
    const { id } = await run("w", { kind: "exec", command: ["sh", "-c", script, "", name, "a b", "a", "b"] });
    const pending = await run("w", { kind: "delete", path: name, requireApproval: true });
    const tree = "/workspaces/w/versions/1";
    const inert = async (path: string) => {
      await visit(path);
      expect(await textOf("main"), path).toContain(shown);
      expect(await page.locator("#injected, main img").count()).toBe(0);
      for (const control of ["\u001b", "\u202e"])
        expect((await textOf("body")) + (await page.title())).not.toContain(control);
    };
    const file = `${tree}/files?${new URLSearchParams({ path: name })}`;
    for (const path of ["", `/operations/${pending.id}`, `${tree}/files`, `${tree}/changes`, file]) await inert(path);
    await admin.operations.reject(pending.id, { reason: name });
    await inert(`/operations/${pending.id}`);
    await inert(`/operations/${id}`);
    expect(await textOf("#stdout")).toBe(shown);
    expect(await page.locator("h1 .word").allInnerTexts()).toEqual([
      "sh",
      "-c",
      `'${script}'`,
      "''",
      `'${shown}'`,
      "'a b'",
      "a",
      "b",
    ]);
  });

  test("a running action's log grows, and its page follows it to the end", async () => {
    const { page, visit, submit, home, textOf } = await open();
    const script = `echo first; until [ -e ${home}/go ]; do sleep 0.05; done; echo '<b>second</b>'; echo > made`;
    const { id } = await submit("w", { kind: "exec", command: ["sh", "-c", script] });
    await visit(`/operations/${id}`);
    await page.locator("#stdout").getByText("first").waitFor();
    await page.getByText("The whole request").click();
    writeFileSync(join(home, "go"), "");
    await page.locator("#changes").getByText("made").waitFor();
    await page.locator("#stdout").getByText("second").waitFor();
    expect(await textOf("#stdout")).toBe("first\n<b>second</b>\n");
    expect(await page.locator("details[open] > summary:focus").count()).toBe(1);
  });

  test("an open page takes Approve away once the approval is stale", async () => {
    const { page, visit, textOf, run, upload } = await open();
    await upload("w", "a", "one");
    const pending = await run("w", { kind: "delete", path: "a", task: "t", requireApproval: true });
    await visit(`/operations/${pending.id}`);
    const approve = page.getByRole("button", { name: "Approve" });
    expect(await approve.count()).toBe(1);
    await upload("w", "a", "two", { overwrite: true });
    expect(await textOf("#stale")).toContain("changed");
    expect(await approve.count()).toBe(0);
    expect(await page.getByRole("link", { name: "a", exact: true }).first().getAttribute("href")).toContain(
      "/versions/1/",
    );
  });

  test("an update waits for the pointer, keeps focus and typed text, and never swaps a decision", async () => {
    const { page, visit, press, textOf, run, admin } = await open();
    const pending = await run("w", { kind: "write", path: "a", content: "a", requireApproval: true });
    await visit(`/operations/${pending.id}`);
    await page.getByLabel("Reason").fill("half a sent");
    await page.getByRole("button", { name: "Reject" }).hover();
    await admin.operations.approve(pending.id, { digest: pending.operationDigest });
    await page.getByText("Paused").waitFor();
    expect(await textOf("#heading")).toContain("Awaiting approval");
    await page.mouse.move(0, 0);
    await page.locator("#heading").getByText("Completed").waitFor();
    await page.keyboard.type("ence");
    expect(await page.getByLabel("Reason").inputValue()).toBe("half a sentence");
    expect(await page.getByText("This has changed since you opened it").isVisible()).toBe(true);
    expect(await page.locator("[name=digest]").inputValue()).toBe(pending.operationDigest);
    await press("Approve");
    expect(await textOf("[role=alert]")).toContain("already_resolved");
  });
});
