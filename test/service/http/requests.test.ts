import { once } from "node:events";
import { request } from "node:http";
import { expect, test, vi } from "vitest";
import { HandoffError } from "../../../common/errors.js";
import { createApp } from "../../../service/http/app.js";
import { problemOf } from "../../../service/http/problems.js";
import { callerOf, startApi } from "./api.js";

const SUBMIT = "/workspaces/w/operations";
const WRITE = { kind: "write", path: "é.txt", content: "naïve\r\n", requireApproval: true };

test("a body reads the same as people save it, and is refused when it is not UTF-8", async () => {
  const { admin } = await startApi();
  const text = JSON.stringify(WRITE, null, "\t");
  for (const body of [text, `\uFEFF${text}`, `${text.replaceAll("\n", "\r\n")}\r\n\r\n`]) {
    for (const headers of [{}, { "content-type": "application/x-www-form-urlencoded" }]) {
      expect((await admin.ok("POST", SUBMIT, Buffer.from(body), headers)).request).toMatchObject(WRITE);
    }
  }
  for (const body of [Buffer.from(text, "latin1"), Buffer.from(`\uFEFF${text}`, "utf16le"), text.slice(0, -1)]) {
    expect(await admin.send("POST", SUBMIT, body)).toMatchObject({ status: 400, code: "invalid_json" });
  }
  expect((await admin.get("/operations")).items).toHaveLength(6);
});

test("a pattern that would be slow to match is refused", async () => {
  const { admin } = await startApi();
  await admin.ok("POST", SUBMIT, WRITE);
  const refused = await admin.send("PUT", "/workspaces/w", { exclude: ["**/a/**/a/**/a/**/b"] });
  expect(refused.json).toMatchObject({ code: "invalid_request", detail: expect.stringContaining("exclude.0") });
  await admin.ok("PUT", "/workspaces/w", { exclude: ["**/a/**/b/**"] });
});

test("a refusal names the field, and nothing is made", async () => {
  const { admin } = await startApi();
  const cases = [
    [SUBMIT, { ...WRITE, overwite: true }, "invalid_request", "overwite: is not a field"],
    [SUBMIT, { ...WRITE, overwrite: "false" }, "invalid_request", "overwrite: "],
    [SUBMIT, { kind: "write", path: "a" }, "invalid_request", "content: is required"],
    [SUBMIT, { kind: "format" }, "invalid_request", "kind: "],
    [SUBMIT, "[]", "invalid_request", "body: "],
    [SUBMIT, '{"kind":"delete","path":"a","requireApproval":true,"requireApproval":false}', "invalid_json", "twice"],
    [SUBMIT, { ...WRITE, path: "../a" }, "invalid_path", "path: "],
    [SUBMIT, { kind: "exec", command: ["a"], outputs: [{ path: "/a" }] }, "invalid_path", "outputs.0.path: "],
    [SUBMIT, { kind: "exec", command: ["a"], env: { "a-b": "c" } }, "invalid_request", "env.a-b: must be a variable"],
    [SUBMIT, '{"kind":"exec","command":["a"],"env":{"__proto__":"b"}}', "invalid_json", "__proto__"],
    [SUBMIT, { kind: "exec", command: Array(200_001).fill(0) }, "limit_exceeded", "JSON values"],
    [`${SUBMIT}?overwrite=true`, WRITE, "invalid_request", "overwrite: is not a parameter"],
    [`${SUBMIT}?wait=soon`, WRITE, "invalid_request", "wait: "],
    [`${SUBMIT}?wait=-1`, WRITE, "invalid_request", "wait: "],
    [`${SUBMIT}?wait=1&wait=2`, WRITE, "invalid_request", "wait: is given more than once"],
    ["/workspaces/w/imports?overwrite=no", "", "invalid_request", "overwrite: must be true or false"],
    ["/workspaces/w/imports?baseVersion=", "", "invalid_request", "baseVersion: "],
    ["/workspaces/w/imports?prefix=..", "", "invalid_path", "prefix: "],
    ["/workspaces/w/imports?prefix=caf%E9", "", "invalid_request", "prefix: is not well encoded"],
    ["/workspaces/a%2Fb/operations", WRITE, "invalid_request", "workspace: "],
    ["/operations/op%00/cancel", "", "invalid_request", "id: "],
    ["/operations/op_1/cancel", { force: true }, "invalid_request", "force: is not a field"],
    ["/nowhere", "", "route_not_found", "/openapi.json"],
    ["/whoami", "", "method_not_allowed", "GET"],
  ];
  for (const [path, body, code, detail] of cases) {
    const answer = await admin.send("POST", path, body);
    expect(answer.json, path).toMatchObject({ code, status: answer.status, detail: expect.stringContaining(detail) });
    expect(answer.headers.get("content-type")).toBe("application/problem+json");
  }
  expect((await admin.send("POST", SUBMIT, WRITE, { "idempotency-key": "" })).json.detail).toMatch(/^Idempotency-Key/);
  expect((await admin.get("/workspaces")).items).toEqual([]);
});

test("a repeated key answers 200 with the same operation, and 409 to another body", async () => {
  const { admin } = await startApi();
  const send = (body) => admin.send("POST", SUBMIT, body, { "idempotency-key": "turn 1" });
  const [first, again] = [await send(WRITE), await send({ ...WRITE, overwrite: false })];
  expect([first.status, again.status, again.json.id]).toEqual([201, 200, first.json.id]);
  expect(first.headers.get("location")).toBe(`/v1/operations/${first.json.id}`);
  expect(await send({ ...WRITE, content: "other" })).toMatchObject({ status: 409, code: "idempotency_conflict" });
});

test("a body past the limit is refused, with a stated length before it is sent, and chunked too", async () => {
  const { admin, url } = await startApi({ config: { limits: { jsonBodyBytes: 1000 } } });
  const sized = (length: number) => JSON.stringify({ ...WRITE, path: "a", content: "" }).padEnd(length);
  for (const wrap of [(text) => text, (text) => new Blob([text]).stream()]) {
    expect((await admin.send("POST", SUBMIT, wrap(sized(1000)))).status).toBe(201);
    expect(await admin.send("POST", SUBMIT, wrap(sized(1001)))).toMatchObject({ status: 413, code: "limit_exceeded" });
  }
  await admin.put("larger", sized(5000), "other");
  const headers = { authorization: `Bearer ${admin.key}`, "content-length": 2 ** 40 };
  const unsent = request(`${url}/v1/workspaces/w/files/huge`, { method: "PUT", headers });
  unsent.flushHeaders();
  expect((await once(unsent, "response"))[0].statusCode).toBe(413);
  unsent.destroy();
});

test("an upload that breaks off makes no operation", async () => {
  const { admin, url, service } = await startApi();
  const logged = vi.spyOn(service.context.log, "info");
  const headers = { authorization: `Bearer ${admin.key}`, expect: "100-continue" };
  const upload = request(`${url}/v1/workspaces/w/files/a`, { method: "PUT", headers }).on("error", () => {});
  await once(upload, "continue");
  upload.write("the first half", () => upload.destroy());
  await vi.waitFor(() => expect(logged.mock.calls.at(-1)[0]).toMatchObject({ method: "PUT", status: 400 }), 30_000);
  expect((await admin.get("/operations")).items).toEqual([]);
});

test("each key has its own rate limit, and failed attempts lock no valid key out", async () => {
  const limits = { requestsPerMinute: 5, failedAuthPerMinute: 2 };
  const { admin, as, url } = await startApi({ config: { limits } });
  const statuses = async (caller, count: number) => {
    const seen = [];
    while (seen.length < count) seen.push((await caller.send("GET", "/whoami")).status);
    return seen;
  };
  const busy = await as("reader");
  expect(await statuses(busy, 6)).toEqual([200, 200, 200, 200, 200, 429]);
  const refusal = await busy.send("GET", "/whoami");
  expect(refusal.code).toBe("rate_limited");
  expect(refusal.headers.get("retry-after")).toMatch(/^[1-9]\d?$/);
  expect(await statuses(callerOf(url, "hk_wrong"), 3)).toEqual([401, 401, 429]);
  expect(await statuses(admin, 1)).toEqual([200]);
});

test("codes map to statuses, and an error's details cannot replace the problem's own members", () => {
  const statuses = {
    403: "forbidden self_approval self_review attach_forbidden environment_forbidden",
    404: "workspace_not_found",
    409: "approval_stale already_resolved not_held invalid_state target_exists sandbox_busy no_result",
    400: "invalid_path",
    422: "unknown_secret",
    500: "content_corrupt store_conflict",
    503: "store_unavailable store_ahead provider_busy",
    507: "disk_full",
  };
  for (const [status, codes] of Object.entries(statuses)) {
    for (const code of codes.split(" ")) {
      const problem = problemOf(new HandoffError(code, "why", { details: { winner: "a", status: "x", code: "y" } }));
      expect(problem).toMatchObject({ status: Number(status), code, detail: "why", winner: "a" });
    }
  }
  expect(problemOf(Object.assign(new Error("full"), { code: "ENOSPC" })).status).toBe(507);
});

test("an unforeseen failure shows its cause in process and in the log, never to a remote caller", async () => {
  const { admin, service, operator } = await startApi();
  const logged = vi.spyOn(service.context.log, "error");
  vi.spyOn(service.workspaces, "list").mockRejectedValue(new Error("select from /srv/ledger"));
  const remote = await admin.send("GET", "/workspaces");
  expect(remote).toMatchObject({ status: 500, code: "internal_error" });
  expect(String(remote.bytes)).not.toContain("/srv");
  expect(logged.mock.calls.at(-1)[0].error.message).toContain("/srv");
  expect(await (await createApp(service, { actor: operator }).request("/v1/workspaces")).text()).toContain("/srv");
});
