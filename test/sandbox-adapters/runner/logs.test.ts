import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { LogWriter } from "../../../sandbox-adapters/runner/actions/log-writer.js";
import { Redactor } from "../../../sandbox-adapters/runner/actions/redactor.js";
import { scratchFolder } from "./fixtures.js";

const word = (constraints) => fc.string({ unit: fc.constantFrom("X", "Y", "Z"), ...constraints });

test("redaction removes every secret and does not depend on where chunks end", () => {
  const property = fc.property(
    fc.array(word({ minLength: 1, maxLength: 5 }), { maxLength: 3 }),
    fc.array(word()),
    (secrets, chunks) => {
      const redactor = new Redactor(secrets);
      const parts = [...chunks.flatMap((chunk) => redactor.push(Buffer.from(chunk))), ...redactor.end()];
      const whole = chunks.join("");
      const isSecret = (at) =>
        secrets.some((secret) => whole.slice(Math.max(0, at - secret.length + 1), at + secret.length).includes(secret));
      const redacted = Buffer.concat(parts).toString();
      expect(redacted).toBe(Redactor.text(secrets, whole));
      expect(redacted.replaceAll("[redacted]", "")).toBe([...whole].filter((_, at) => !isSecret(at)).join(""));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test("a log is whole within its limit, and past it is head, marker and tail within the limit", () => {
  const folder = scratchFolder();
  let count = 0;
  const property = fc.property(fc.nat(400), fc.array(word({ maxLength: 150, size: "max" })), (limit, chunks) => {
    const file = join(folder, `${count++}`);
    const writer = new LogWriter(file, limit, [], () => {});
    for (const chunk of chunks) writer.write(Buffer.from(chunk));
    const sizes = writer.finish();
    const [whole, log] = [chunks.join(""), existsSync(file) ? readFileSync(file, "utf8") : ""];
    expect(sizes).toEqual({ written: whole.length, kept: log.length });
    expect(log.length).toBeLessThanOrEqual(limit);
    if (whole.length <= limit) return void expect(log).toBe(whole);
    if (limit < 80) return;
    const [head, omitted, tail] = log.split(/\n\[handoff: (\d+) bytes omitted]\n/);
    expect([whole.startsWith(head), whole.slice(head.length + Number(omitted))]).toEqual([true, tail]);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
