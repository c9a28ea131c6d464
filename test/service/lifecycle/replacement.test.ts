import { describe, expect, test } from "vitest";
import { hasPrograms } from "../../support/servers.js";
import { POLL, sh, startWorld } from "./world.js";

const FIRST_TURN = `head -c 32 /dev/urandom | od -An -x > identity; head -c 5000000 /dev/urandom > blob
  mkdir -p empty bin; echo 'echo hi' > bin/tool; chmod 750 bin/tool; ln -s identity link; touch -d 2001-02-03 blob`;
const DESCRIBE = "sha256sum identity blob; bin/tool; readlink link; stat -c '%n %a' empty bin/tool; stat -c %Y blob";

describe.runIf(hasPrograms("bwrap", "sshd", "ssh"))("the next turn sees the same identity and bytes", () => {
  test("after a drain from Daytona to ssh", async () => {
    const { daytona, run, drain, head } = await startWorld({ daytona: {}, ssh: {} });
    const first = await run(sh(`${FIRST_TURN}; (${DESCRIBE}) > before`));
    expect(first.execution).toMatchObject({ environment: "daytona", isolation: "daytona" });

    const report = await drain("daytona", { to: "ssh" });
    expect(report).toMatchObject({ moved: [{ sandbox: first.execution.sandbox }], busy: [], workspaces: ["w"] });
    await expect.poll(() => daytona.provider.sandboxes.size, POLL).toBe(0);

    const second = await run(sh(`set -e; (${DESCRIBE}) > after`));
    expect(second).toMatchObject({ baseVersion: 1, execution: { environment: "ssh", sandboxFresh: true } });
    const { before, after } = await head();
    expect(after).toBe(before);
  });

  test("after Daytona loses the idle sandbox", async () => {
    const { daytona, run, head, sandboxes } = await startWorld({ daytona: {} });
    await run(sh(`${FIRST_TURN}; (${DESCRIBE}; pwd) > before`));
    const [lost] = await sandboxes();
    await daytona.provider.destroy(lost.externalId);

    const second = await run(sh(`set -e; (${DESCRIBE}; pwd) > after`));
    expect(second.execution.sandboxFresh).toBe(true);
    expect((await sandboxes({ all: true })).find(({ id }) => id === lost.id).state).toBe("gone");
    const { before, after } = await head();
    expect(after).toBe(before);
  });
});
