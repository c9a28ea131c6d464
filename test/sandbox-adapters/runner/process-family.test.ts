import { expect, test } from "vitest";
import { isOwn } from "../../../sandbox-adapters/runner/processes/terminal.js";

const member = (name: string, line: string) => ({ pid: 2, parent: 1, session: 2, started: "0", name, line });

test("bubblewrap's pid 1 is not something that a command left running, even while it exits", () => {
  expect(isOwn(member("bwrap", "bwrap --args 3 cat"))).toBe(false);
  expect(isOwn(member("bwrap", ""))).toBe(false);
  expect(isOwn(member("node", ""))).toBe(true);
  expect(isOwn(member("bwrap", "bwrap --bind / / server"))).toBe(true);
});
