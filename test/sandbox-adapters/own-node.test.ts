import { execFileSync } from "node:child_process";
import { dirname } from "node:path";
import { describe, expect, test } from "vitest";
import { hasPrograms } from "../support/servers.js";
import { startSshd } from "../support/sshd.js";
import { drive, SPEC, setUpDaytona } from "./daytona-fixture.js";
import { Driver, sh } from "./driver.js";
import { adapterFor, sandboxIn, scratchFolder } from "./runner/fixtures.js";

/** Lays out two versions as nvm does, with `current` a link to the newer. The older can only say its version. */
const installVersions = (nvm: string, how = "ln -s") => `
  mkdir -p ${nvm}/new/bin ${nvm}/16/bin && ${how} '${process.execPath}' ${nvm}/new/bin/node
  printf '#!/bin/sh\necho v16.20.2\n' > ${nvm}/16/bin/node && chmod +x ${nvm}/16/bin/node
  ln -s new ${nvm}/current`;
const useNode16 = (nvm: string) => `ln -sfn 16 ${nvm}/current && node --version > version`;

function onHost() {
  const nvm = scratchFolder();
  execFileSync("sh", ["-c", installVersions(nvm)]);
  return { nvm, path: `${nvm}/current/bin:/usr/bin:/bin` };
}

/** The second adapter stands for a worker that starts after the switch, with no runner of its own yet. */
async function expectWorkAfterSwitch(nvm: string, environment: object, context = {}) {
  const { adapter, home } = await adapterFor(environment, context);
  const { handle, driver } = await sandboxIn(adapter);
  await driver.run(sh(useNode16(nvm)));
  const later = await adapterFor(environment, { ...context, home });
  expect(await new Driver(later.adapter, handle).read("version")).toBe("v16.20.2\n");
}

test("a local runner keeps its Node when an action switches to Node 16", async () => {
  const { nvm, path } = onHost();
  await expectWorkAfterSwitch(nvm, { adapter: "local", isolation: "none" }, { env: { PATH: path } });
});

test.runIf(hasPrograms("sshd", "ssh"))("so does a runner over ssh", async ({ onTestFinished }) => {
  const { nvm, path } = onHost();
  const sshd = await startSshd({ path });
  onTestFinished(() => sshd.close());
  await expectWorkAfterSwitch(nvm, sshd.environment);
});

describe.runIf(hasPrograms("bwrap"))("a runner on Daytona", () => {
  const NVM = "/home/daytona/nvm";
  const image = { path: [`${NVM}/current/bin`] };

  /** The image's Node is in place by the time that the adapter first looks. */
  async function created(how?: string) {
    const fixture = await setUpDaytona({ snapshot: "nvm" }, { images: { nvm: image } });
    const { provider, inject } = fixture.daytona;
    inject(
      "execute",
      ({ sandbox }, proceed) => provider.get(sandbox).machine.sh(installVersions(NVM, how)).then(proceed),
      1,
    );
    return { ...fixture, ...(await fixture.create("one")) };
  }

  test("keeps its Node when an action switches to Node 16", async () => {
    const { driver, run } = await created();
    await run(useNode16(NVM));
    expect(await driver.read("version")).toBe("v16.20.2\n");
  });

  test("keeps it when the action also uninstalls it", async () => {
    const { driver, run } = await created("cp");
    await run(`${useNode16(NVM)} && rm -r ${NVM}/new`);
    expect(await driver.read("version")).toBe("v16.20.2\n");
  });

  test("takes a Node of its own in a sandbox that an earlier release made", async () => {
    const { adapter, handle, machine } = await created();
    await machine.sh("cd .handoff/one && rm node runner-*.cjs");
    const { driver, run } = drive(adapter, { ...handle, data: { ...handle.data, node: `${NVM}/current/bin/node` } });
    await run(useNode16(NVM));
    expect(await driver.read("version")).toBe("v16.20.2\n");
  });

  test("in an attached sandbox, names the fix once its Node is gone, and then takes the next", async () => {
    const { daytona, adapter } = await setUpDaytona();
    const { id, machine } = await daytona.callerSandbox({}, image);
    await machine.sh(installVersions(NVM, "cp"));
    const spec = { owner: SPEC.owner, externalId: id, root: "/home/daytona/app", create: true, grant: null };
    const { driver, scan } = drive(adapter, await adapter.attach("at", spec));
    await machine.sh(`cd app && ${useNode16(NVM)}`);
    expect(await driver.read("version")).toBe("v16.20.2\n");

    await machine.sh(`rm -r ${NVM}/new`);
    await expect(scan()).rejects.toMatchObject({ code: "node_missing", message: expect.stringContaining("Node 16") });
    await machine.sh(`ln -sfn '${dirname(dirname(process.execPath))}' ${NVM}/current`);
    expect(await driver.read("version")).toBe("v16.20.2\n");
  });
});
