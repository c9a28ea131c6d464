import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { withBrowser } from "./browsing.js";

const guarded = (request: object) => ({ requireApproval: true, ...request });

/** The first half of a double click: the form is sent, and the browser never shows its answer. */
async function sendUnseen(page: Page, name: string) {
  const { action, fields } = await page
    .getByRole("button", { name, exact: true })
    .evaluate((button: HTMLButtonElement) => ({
      action: button.form.action,
      fields: [...new FormData(button.form, button)] as string[][],
    }));
  const headers = { origin: new URL(action).origin, "content-type": "application/x-www-form-urlencoded" };
  const answer = await page.request.post(action, {
    data: String(new URLSearchParams(fields)),
    headers,
    maxRedirects: 0,
  });
  expect(answer.status()).toBe(303);
}

describe.runIf(hasPrograms("chromium"))("deciding in a browser", () => {
  const open = withBrowser();

  test("a second press, by a double click or after Back, shows the result of the first", async () => {
    // With no script, no update takes a button away between the two presses.
    const rig = await open({}, { javaScriptEnabled: false });
    const { page, visit, press, textOf, upload, admin, get } = rig;
    const twice = async (name: string) => {
      await sendUnseen(page, name);
      await press(name);
      expect(await textOf("#told"), name).toContain("had already been done");
    };
    const first = await upload("w", "a", "base");
    await upload("w", "a", "head", { overwrite: true });
    const inConflict = async (task: string) => (await upload("w", "a", task, { baseVersion: 1, task })).id;
    const asked = async (path: string) => (await upload("w", path, path, guarded({ task: path }))).id;

    const approved = await asked("b");
    await visit(`/operations/${approved}`);
    await twice("Approve");
    expect((await rig.ended(approved)).state).toBe("completed");
    await visit(`/operations/${await asked("c")}`);
    await twice("Reject");
    expect(await textOf("#error")).toBe("a-operator rejected it (rejected)");
    expect(await textOf("#execution")).toContain("Nothing ran.");
    const contested = await asked("d");
    await visit(`/operations/${contested}`);
    await admin.operations.reject(contested, { reason: "not this one" });
    await press("Reject");
    expect([await page.locator("#told").count(), await textOf("main")]).toEqual([
      0,
      expect.stringContaining("rejected"),
    ]);
    await visit(`/operations/${first.id}`);
    await twice("Accept");
    await visit(`/operations/${await inConflict("abandoned")}/abandon`);
    await twice("Abandon");

    const again = await inConflict("again");
    await visit(`/operations/${again}/re-execute`);
    await page.getByLabel("I understand").check();
    await twice("Re-execute");
    const { supersededBy } = await get(again);
    expect(page.url()).toContain(supersededBy);
    await visit(`/operations/${again}/re-execute`);
    expect([page.url().includes(supersededBy), await textOf("#told")]).toEqual([
      true,
      expect.stringContaining("no open hold"),
    ]);
    expect((await admin.operations.list({ task: "again" })).items).toHaveLength(2);

    await admin.workspaces.fork("w", { name: "fork" });
    await upload("fork", "a", "fork", { overwrite: true });
    await visit(`/operations/${await inConflict("merged")}/merge`);
    await page.getByLabel("This operation's").check();
    await twice("Merge");
    expect((await rig.files("w")).a).toBe("merged");

    await visit("/workspaces/w/merge?from=fork");
    await twice("Merge");
    await visit("/workspaces/w/merge?from=fork");
    await press("Merge");
    expect((await admin.operations.list({ task: "merge-fork" })).items).toHaveLength(1);
  });

  test("a second press of Recover or Drain shows the result of the first", async () => {
    const local = { adapter: "local", isolation: "none" };
    const config = { defaultEnvironment: "old", environments: { old: local, next: { ...local } } };
    const rig = await open({ config }, { javaScriptEnabled: false });
    const { page, visit, press, textOf } = rig;
    const { held, putBack } = await rig.lose("w");
    await visit(`/operations/${held.id}`);
    putBack();
    await sendUnseen(page, "Recover");
    await rig.ended(held.id);
    await press("Recover");
    expect(await textOf("#heading")).toContain("Completed");
    expect(rig.executions()).toBe(1);

    await rig.admin.workspaces.set("w", { environment: "old" });
    rig.service.context.config.defaultEnvironment = "next";
    delete rig.service.context.config.environments.old;
    await visit("/environments/old/drain/plan?to=next");
    await sendUnseen(page, "Drain old");
    await rig.event("sandbox.released");
    await press("Drain old");
    expect(await textOf("#tally")).toContain("1 sandbox released, 0 busy");
  });

  test("a merge shows or states every difference, for every path", async () => {
    const { page, visit, press, replaceWith, textOf, files, loading } = await open();
    const tree = (side: string, more: string) => `mkdir -p .git/objects/ab .git/refs/heads
      echo 'ref: refs/heads/main' > .git/HEAD; echo ${side}-commit > .git/refs/heads/main; echo ${side} > .git/objects/ab/${side}
      printf '\\0${side}' > binary; { seq 1 9000; echo ${side}-end; } > long; seq 1 320 | sed 's/$/ ${side}/' > places
      for n in $(seq 10 29); do echo ${side} > z$n; done; ${more}`;
    await replaceWith("w", tree("base", "mkdir folder; echo base | tee folder/in gone mode newline > /dev/null"));
    await replaceWith("w", tree("theirs", "echo same | tee mode > newline; chmod 644 mode"), { baseVersion: 1 });
    const ours =
      "mkdir folder; echo ours | tee folder/in > gone; echo same > mode; chmod 755 mode; printf same > newline";
    const { id, state } = await replaceWith("w", tree("ours", ours), { baseVersion: 1, task: "side" });
    expect(state).toBe("held");

    await visit(`/operations/${id}/merge`);
    const conflict = (path: string) =>
      page.locator("fieldset", { has: page.locator("legend code").getByText(path, { exact: true }) });
    const shown = {
      ".git": /refs\/heads\/main.*-theirs-commit.*\+ours-commit/s,
      binary: /5 B.*7 B.*not text/s,
      folder: /A folder.*Not there.*folder\/in.*\+ours/s,
      gone: /Not there.*\+ours/s,
      long: /-theirs-end.*\+ours-end/s,
      mode: /mode 644 → mode 755/,
      newline: /No newline at end of file/,
      places: /-1 theirs.*140 more lines not shown/s,
      z29: /A file of 5 B.*A file of 7 B.*Show how they differ/s,
    };
    for (const [path, text] of Object.entries(shown)) expect(await conflict(path).innerText(), path).toMatch(text);
    expect(await conflict(".git").innerText()).not.toContain("objects");
    expect(await conflict("gone").getByRole("link", { name: "Open in a new tab" }).count()).toBe(1);

    const addressOf = (path: string, name: string) => conflict(path).getByRole("link", { name }).getAttribute("href");
    const [late, long] = [await addressOf("z29", "Show how"), await addressOf("places", "alone")];
    await visit(late.replace("/console", ""));
    expect(await textOf("fieldset")).toMatch(/-theirs.*\+ours/s);
    await visit(long.replace("/console", ""));
    expect(await textOf("fieldset")).toMatch(/-320 theirs.*\+320 ours/s);

    await visit(`/operations/${id}/merge`);
    await conflict("z29").getByLabel("This operation's").check();
    await page.getByLabel("For paths with no choice").selectOption("head");
    await press("Merge");
    expect(await files("w")).toMatchObject({ z28: "theirs\n", z29: "ours\n" });
    // The head's side won everywhere else, so that one path is all that the version changed.
    await page.locator("#changes").waitFor();
    expect(await page.locator("#changes .subject").allInnerTexts()).toEqual(["z29"]);
    await loading(page.getByRole("link", { name: "Its files before that" }).click());
    await press("Changes", "link");
    expect(await page.locator(".change .subject").allInnerTexts()).toEqual(["z29"]);
  });

  test("a conflict gives its present reasons, also about approvalPaths", async () => {
    const { page, visit, textOf, upload, run, admin, settle, pauseBefore } = await open();
    await upload("w", "read", "base");
    const exec = { kind: "exec", command: ["sh", "-c", "echo ours > made"], approvalPaths: ["read"], task: "side" };
    const { id, operationDigest } = await run("w", guarded(exec));
    const point = pauseBefore("call:launch");
    await admin.operations.approve(id, { digest: operationDigest });
    await point.reached;
    await upload("w", "read", "changed", { overwrite: true });
    point.open();
    const message = "version 2 changed 1 path that this operation relied on";
    expect((await settle(id)).hold.cause.message).toBe(message);
    for (const path of ["/all/holds", "", `/operations/${id}`]) {
      await visit(path);
      expect(await textOf("main")).toContain(message);
      expect(await textOf("main")).not.toContain("same paths");
    }

    await upload("w", "made", "theirs\n");
    await page.locator("#decision").getByText("version 3, with which 2 paths conflict").waitFor();
    await upload("w", "read", "base", { overwrite: true });
    for (const path of ["", `/operations/${id}`, `/operations/${id}/merge`]) {
      await visit(path);
      expect(await textOf("main")).toMatch(/made\s+Both sides added it/);
      expect(await textOf("main")).not.toContain("relied on");
    }
  });

  test("Approve is offered only with a proposal that can be read and can happen", async () => {
    const { page, visit, textOf, replaceWith, run, service } = await open();
    await replaceWith("w", "mkdir full; echo old | tee a > full/b");
    const approve = page.getByRole("button", { name: "Approve" });
    const doomed = [
      [{ kind: "write", path: "a", content: "new" }, "target_exists"],
      [{ kind: "write", path: "full", content: "new", overwrite: true }, "target_exists"],
      [{ kind: "write", path: "a/inner", content: "new" }, "invalid_path"],
      [{ kind: "delete", path: "full" }, "not_empty"],
      [{ kind: "move", source: "a", destination: "full/b" }, "target_exists"],
    ] as const;
    for (const [at, [request, code]] of doomed.entries()) {
      await visit(`/operations/${(await run("w", guarded({ ...request, task: `t${at}` }))).id}`);
      expect(await textOf("#refusal")).toMatch(new RegExp(`it will be refused.*${code}`));
      expect([await approve.count(), await page.locator("#proposal").count()]).toEqual([0, 0]);
    }

    const { id } = await run("w", guarded({ kind: "write", path: "a", content: "new\n", overwrite: true }));
    const store = service.context.store.location;
    renameSync(store, `${store}-away`);
    await visit(`/operations/${id}`);
    expect(await textOf("#decision .cause")).toBe("store_mismatch");
    expect(await approve.count()).toBe(0);
    renameSync(`${store}-away`, store);
    await approve.waitFor();
    expect(await textOf("#proposal")).toMatch(/-old.*\+new/s);
    expect(await page.locator("#decision [role=alert]").count()).toBe(0);
  });

  test("approvals are counted, and those that expire soonest come first", async () => {
    const { page, visit, textOf, run, admin } = await open();
    await admin.workspaces.set("urgent", { approval: { ttlSeconds: 3000 } });
    await admin.workspaces.set("w", { approval: { ttlSeconds: 86_400 } });
    const ids: string[] = [];
    for (let at = 0; at < 27; at++) {
      ids.push((await run(at === 26 ? "urgent" : "w", guarded({ kind: "revert", version: 0, task: `t${at}` }))).id);
    }
    await visit("");
    expect(await textOf("#heading")).toContain("27 approvals");
    const soonestFirst = [ids[26], ...ids.slice(0, 26)];
    const cards = await page.locator("#approvals article").evaluateAll((all) => all.map(({ id }) => id));
    expect(cards).toEqual(soonestFirst.slice(0, 25).map((id) => `approval-${id}`));
    const { nextCursor: cursor } = await admin.operations.approvals({ limit: 25 });
    expect(await admin.operations.approvals({ cursor })).toMatchObject({
      total: 27,
      items: soonestFirst.slice(25).map((id) => ({ id })),
      nextCursor: null,
    });
  });

  test("a followed log marks where text is missing", async () => {
    const { page, visit, submit, home, textOf } = await open();
    // Each part is short enough to arrive whole, so only the page drops any. The tenth passes the output limit.
    const part = "head -c 59990 /dev/zero | tr '\\0' x | fold -w 6000; echo \" part$n.\"";
    const script = `for n in $(seq 1 10); do ${part}; until [ -e ${home}/go$n ]; do sleep 0.2; done; done; head -c 900000 /dev/zero | tr '\\0' '\\n'; echo last`;
    const { id } = await submit("w", { kind: "exec", command: ["sh", "-c", script], maxOutputBytes: 2 * 570_000 });
    await visit(`/operations/${id}`);
    const until = (text: string) =>
      page.waitForFunction((wanted) => document.getElementById("stdout")?.textContent.includes(wanted), text, {
        polling: 200,
      });
    const withheld = page.locator("#stdout-withheld");
    for (let n = 1; n <= 9; n++) {
      await until(`part${n}.`);
      expect([await withheld.isVisible(), await page.locator("#stdout .gap").count()]).toEqual([
        false,
        Number(n === 9),
      ]);
      writeFileSync(join(home, `go${n}`), "");
    }
    expect(await textOf("#stdout > :first-child")).toBe("Earlier output is in the download.");
    await withheld.waitFor();
    writeFileSync(join(home, "go10"), "");
    await until("last");
    await withheld.waitFor({ state: "hidden" });
  });

  test("an operation that has ended is not said to have no receipt yet", async () => {
    const { visit, press, textOf, sh, intercept, state } = await open({
      config: { limits: { unreachableSeconds: 0.001 } },
    });
    intercept("call:launch", async () => {
      state.unreachable = true;
      throw new Error("connection reset");
    });
    await visit(`/operations/${(await sh("w", "true")).id}`);
    expect(await textOf("#execution")).toContain("no receipt yet");
    await press("Abandon…", "link");
    await press("Abandon");
    expect(await textOf("#execution")).toContain("It may have run, and left no receipt.");
  });

  test("a press that comes too late says what happened, and leads back", async () => {
    const { page, visit, press, textOf, upload, admin, ended, get, signIn, keyFor } = await open();
    const late = await upload("w", "a", "a", guarded({}));
    await visit(`/operations/${late.id}/cancel`);
    await admin.operations.reject(late.id);
    await ended(late.id);
    await press("Cancel the operation");
    expect(await textOf("#told")).toContain("too late to cancel");

    const { id } = await upload("w", "b", "b", guarded({}));
    await visit(`/operations/${id}`);
    await page.context().clearCookies();
    await press("Approve");
    expect(await textOf("#unsent")).toContain("nothing was done");
    expect((await get(id)).state).toBe("awaiting_approval");
    await signIn((await keyFor("operator")).key);
    await press("Approve");
    expect((await ended(id)).state).toBe("completed");
  });
});
