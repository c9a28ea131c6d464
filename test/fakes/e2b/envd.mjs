// The part of the stand-in that lives inside a sandbox. Like E2B's daemon, it serves processes over Connect RPC with
// JSON, and files over plain HTTP.
import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { dirname } from "node:path";
import { buffer, json } from "node:stream/consumers";

const [folder, token] = process.argv.slice(2);
const ENVELOPE_BYTES = 5;
const END_OF_STREAM = 2;
const processes = new Map();

function answer(response, status, body) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

function envelope(message, flags = 0) {
  const bytes = Buffer.from(JSON.stringify(message));
  const head = Buffer.alloc(ENVELOPE_BYTES, flags);
  head.writeUInt32BE(bytes.length, 1);
  return Buffer.concat([head, bytes]);
}

/** A process outlives its request, is killed at the request's deadline, and has ended once its pipes have closed. */
async function start(request, response) {
  const { process: config, stdin } = JSON.parse((await buffer(request)).subarray(ENVELOPE_BYTES));
  appendFileSync(`${folder}/log`, `${[config.cmd, ...config.args].join(" ")}\n`);
  const { PATH, HOME, USER } = process.env;
  const child = spawn(config.cmd, config.args, {
    cwd: config.cwd ?? HOME,
    env: { PATH, HOME, USER, LOGNAME: USER, ...config.envs },
    stdio: [stdin === false ? "ignore" : "pipe", "pipe", "pipe"],
    timeout: Number(request.headers["connect-timeout-ms"] ?? 0),
    killSignal: "SIGKILL",
  });
  processes.set(child.pid, child);
  const send = (event) => response.write(envelope({ event }));
  response.writeHead(200, { "content-type": "application/connect+json" });
  send({ start: { pid: child.pid } });
  child.stdin?.on("error", () => {});
  for (const name of ["stdout", "stderr"]) {
    child[name].on("data", (chunk) => send({ data: { [name]: chunk.toString("base64") } }));
  }
  child.on("close", (code, signal) => {
    processes.delete(child.pid);
    const status = signal ? `signal: ${signal}` : `exit status ${code}`;
    send({ end: { exitCode: code ?? -1, exited: !signal, status, error: code === 0 ? undefined : status } });
    response.end(envelope({}, END_OF_STREAM));
  });
}

const onProcess = (act) => async (request, response) => {
  const message = await json(request);
  const child = processes.get(message.process.pid);
  if (!child) return answer(response, 404, { code: "not_found", message: "process not found" });
  await act(child, message);
  answer(response, 200, {});
};

const routes = {
  "POST /process.Process/Start": start,
  "POST /process.Process/SendInput": onProcess(
    (child, { input }) => new Promise((resolve) => child.stdin.write(Buffer.from(input.stdin, "base64"), resolve)),
  ),
  "POST /process.Process/SendSignal": onProcess((child, { signal }) => child.kill(signal.replace("SIGNAL_", ""))),
  "GET /health": async (_, response) => response.writeHead(204).end(),
  async "GET /files"(_, response, path) {
    const bytes = await readFile(path);
    response.writeHead(200, { "content-type": "application/octet-stream", "content-length": bytes.length }).end(bytes);
  },
  async "POST /files"(request, response, path) {
    const headers = { "content-type": request.headers["content-type"] };
    const form = await new Response(await buffer(request), { headers }).formData();
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, Buffer.from(await form.get("file").arrayBuffer()));
    answer(response, 200, [{ name: path.split("/").at(-1), path, type: "file" }]);
  },
};

createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, "http://envd");
  if (pathname !== "/health" && request.headers["x-access-token"] !== token) {
    return answer(response, 401, { code: 401, message: "unauthorized access" });
  }
  const route = routes[`${request.method} ${pathname}`];
  if (!route) return answer(response, 404, { code: "unimplemented", message: pathname });
  route(request, response, searchParams.get("path")).catch(({ code, message }) => {
    const status = { ENOENT: 404, ENOSPC: 507 }[code] ?? 500;
    if (response.headersSent) response.destroy();
    else answer(response, status, { code: status, message });
  });
}).listen(`${folder}/socket`, () => console.log("ready"));
