import { describe, expect, onTestFinished, test } from "vitest";
import { startDaytona } from "../../fakes/daytona/index.js";
import { startE2b } from "../../fakes/e2b/index.js";
import { hasEngine, suiteEngine } from "../../support/engine.js";
import { hasPrograms } from "../../support/servers.js";
import { startSshd } from "../../support/sshd.js";
import { carriesEverything, startSites } from "./fixture.js";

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

  test("E2B's stand-in", async () => {
    const e2b = await startE2b();
    onTestFinished(() => e2b.close());
    await carriesEverything(e2b.environment, e2b.env);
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
