import { expect, onTestFinished, test, vi } from "vitest";
import { serve } from "../../../service/http/serve.js";
import { startService } from "../../support/service.js";
import { signIn, startConsole, visitorOf } from "./console.js";

const GUARDED = { kind: "write", path: "a", content: "text", requireApproval: true };

test("signing in takes a live key, and sets a cookie that does not reveal it", async () => {
  const { url, keyFor } = await startConsole();
  const { key } = await keyFor("reader");
  const stranger = visitorOf(url);
  expect((await fetch(url, { redirect: "manual" })).headers.get("location")).toBe("/console");
  expect((await stranger.get("/operations?task=a")).location).toBe(
    "/console/sign-in?next=%2Fconsole%2Foperations%3Ftask%3Da",
  );

  // A client falls back on this variable, which must never stand in for a visitor's key.
  vi.stubEnv("HANDOFF_API_KEY", key);
  onTestFinished(() => vi.unstubAllEnvs());
  for (const wrong of ["", " ", "ключ", `${key}x`]) {
    const refused = await stranger.post("/sign-in", { key: wrong });
    expect([refused.status, refused.code, refused.headers.get("set-cookie")]).toEqual([401, "unauthorized", null]);
  }

  const { headers, location } = await stranger.post("/sign-in", { key: ` ${key}\n`, next: "/console/sandboxes" });
  const [pair, ...attributes] = headers.get("set-cookie").split("; ");
  expect(location).toBe("/console/sandboxes");
  expect(attributes.sort()).toEqual(["HttpOnly", "Max-Age=43200", "Path=/console", "SameSite=Strict"]);
  expect(pair + Buffer.from(pair.split("=")[1], "base64url")).not.toContain(key);
  for (const next of ["//elsewhere.invalid", "https://elsewhere.invalid/console/", "/console/\r\nx: y"]) {
    expect((await stranger.post("/sign-in", { key, next })).location).toBe("/console");
  }
});

test("behind a TLS proxy the cookie is Secure", async () => {
  const origin = "https://handoff.invalid";
  const { url, keyFor } = await startConsole({ config: { publicUrl: origin } });
  const { headers } = await visitorOf(url).post("/sign-in", await keyFor("reader"), { origin });
  expect(headers.get("set-cookie")).toContain("; Secure");
});

test("a session works in every API process, until it is altered, expires or loses its key", async () => {
  const { url, env, keyFor, admin, clock } = await startConsole();
  const second = await serve((await startService({ env, worker: false })).service, { host: "127.0.0.1", port: 0 });
  onTestFinished(() => second.close());
  const { key, id } = await keyFor("reader");
  const { cookie, token } = await signIn(url, key);
  const statusOf = async (at: string, sent = cookie) => (await visitorOf(at, sent).get("")).status;

  expect([await statusOf(url), await statusOf(second.url)]).toEqual([200, 200]);
  const signedOut = await visitorOf(second.url, cookie, token).post("/sign-out");
  expect(signedOut.headers.get("set-cookie")).toMatch(/^handoff_\w+=; Max-Age=0/);
  expect(await statusOf(url, cookie.replace("=", "=AAAA"))).toBe(303);
  clock.skewMs = 12 * 3600 * 1000;
  expect([await statusOf(url), await statusOf(second.url)]).toEqual([303, 200]);
  await admin.keys.revoke(id);
  expect(await statusOf(second.url)).toBe(303);
});

test("a form counts only from the console's own origin and with its session's token", async () => {
  const { url, keyFor, run, get, ended } = await startConsole();
  const { key } = await keyFor("operator");
  const [visitor, other] = [await signIn(url, key), await signIn(url, key)];
  const { id, operationDigest: digest } = await run("w", GUARDED);
  const verbs = ["approve", "reject", "cancel", "check", "review", "recover", "abandon", "re-execute", "merge"];
  const forms = [
    ...verbs.map((verb) => `/operations/${id}/${verb}`),
    "/sandboxes/a/replace",
    "/environments/local/drain",
  ];
  const foreign = [
    {},
    { origin: "null" },
    { origin: "http://127.0.0.1:1" },
    { origin: url, "sec-fetch-site": "same-site" },
  ];

  for (const path of [...forms, "/sign-out", "/sign-in"]) {
    const answers = await Promise.all([
      ...foreign.map((headers) => visitor.post(path, { digest, key }, headers)),
      ...(path === "/sign-in" ? [] : ["", other.token]).map((token) => visitor.post(path, { digest, token })),
    ]);
    for (const { status, code } of answers) expect([path, status, code]).toEqual([path, 403, "form_forbidden"]);
  }
  expect((await visitor.get(`/operations/${id}/approve?digest=${digest}`)).status).toBe(404);
  expect((await visitorOf(url).post("/sign-in", { key: "k".repeat(200_000) })).code).toBe("limit_exceeded");
  expect((await get(id)).state).toBe("awaiting_approval");

  await visitor.post(`/operations/${id}/approve`, { digest }, { "sec-fetch-site": "same-origin" });
  expect((await ended(id)).state).toBe("completed");
});

test("each role is offered what it may do, and the API refuses it the rest", async () => {
  const { url, keyFor, run, lose, get } = await startConsole();
  const done = await run("done", { ...GUARDED, requireApproval: false });
  const pending = await run("pending", GUARDED);
  const { held } = await lose("held");
  const pages = [done, pending, held].map(({ id }) => `/operations/${id}`);
  const offeredTo = async (visitor) => {
    const answers = await Promise.all(
      [...pages, "/sandboxes", `/sandboxes/${done.execution.sandbox}`].map((path) => visitor.get(path)),
    );
    const verb =
      /="\/console\/\w+\/\w+\/(approve|reject|cancel|check|review|recover|abandon|re-execute|merge|replace|drain)"/g;
    return answers.flatMap(({ text }) => [...text.matchAll(verb)].map((match) => match[1])).join(" ");
  };
  const as = async (role: string, more = {}) => signIn(url, (await keyFor(role, more)).key);
  const [reader, agent, approver] = [await as("reader"), await as("agent"), await as("approver")];
  const submitter = await as("operator", { name: "operator" });

  expect(await offeredTo(reader)).toBe("");
  expect(await offeredTo(agent)).toBe("check cancel recover");
  expect(await offeredTo(approver)).toBe("check review approve reject");
  expect(await offeredTo(await as("operator"))).toBe(
    "check review cancel approve reject recover abandon re-execute drain replace",
  );
  expect(await offeredTo(submitter)).toBe("check cancel reject recover abandon re-execute drain replace");

  const [digest, hold] = [pending.operationDigest, held.hold.digest];
  expect((await agent.post(`${pages[1]}/approve`, { digest })).code).toBe("forbidden");
  expect((await submitter.post(`${pages[1]}/approve`, { digest })).code).toBe("self_approval");
  expect((await approver.post(`${pages[1]}/approve`, { digest: hold })).code).toBe("digest_mismatch");
  expect((await reader.post(`${pages[2]}/recover`, { hold })).code).toBe("forbidden");
  expect((await agent.get(`${pages[2]}/re-execute`)).code).toBe("forbidden");
  expect((await agent.post(`${pages[2]}/re-execute`, { hold, acknowledge: "yes" })).code).toBe("forbidden");
  expect((await submitter.post(`${pages[2]}/re-execute`, { hold })).code).toBe("invalid_request");
  expect((await submitter.get(`${pages[2]}/merge`)).code).toBe("not_allowed");
  expect([(await get(pending.id)).state, (await get(held.id)).state]).toEqual(["awaiting_approval", "held"]);

  await agent.post(`${pages[0]}/check`);
  await approver.post(`${pages[0]}/review`, { verdict: "decline", treeDigest: done.handoff.treeDigest, note: "no" });
  await approver.post(`${pages[1]}/reject`, { reason: "not now" });
  await submitter.post(`${pages[2]}/abandon`, { hold });
  expect(await get(done.id)).toMatchObject({
    availability: { by: "a-agent" },
    review: { verdict: "decline", note: "no" },
  });
  expect((await get(pending.id)).error.message).toBe("a-approver rejected it: not now");
  expect((await get(held.id)).state).toBe("abandoned");
});

test("another tenant's operator sees and changes nothing", async () => {
  const { url, keyFor, run, sh, get } = await startConsole();
  const done = await sh("private", "echo confidential | tee file");
  const pending = await run("private", GUARDED);
  const own = await signIn(url, (await keyFor("reader")).key);
  const foreign = await signIn(url, (await keyFor("operator", { tenant: "other" })).key);
  const trees = [`/operations/${done.id}`, "/workspaces/private/versions/1"];
  const paths = [
    ...["", "/log", "/log/stdout"].map((view) => trees[0] + view),
    ...trees.flatMap((tree) => ["files", "changes", "download?path=file", "archive"].map((view) => `${tree}/${view}`)),
    "/workspaces/private",
    `/sandboxes/${done.execution.sandbox}`,
    `/feed?operation=${done.id}`,
  ];
  for (const path of paths) {
    expect([path, (await own.get(path)).status < 300, (await foreign.get(path)).status]).toEqual([path, true, 404]);
  }
  for (const path of ["", "/operations", "/workspaces", "/sandboxes"]) {
    expect((await own.get(path)).text).toContain("private");
    expect((await foreign.get(path)).text).not.toContain("private");
  }
  expect((await foreign.post(`/operations/${pending.id}/approve`, { digest: pending.operationDigest })).status).toBe(
    404,
  );
  expect((await get(pending.id)).state).toBe("awaiting_approval");
});
