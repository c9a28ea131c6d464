// Lets the TypeScript client's own test cases call the Python client instead, through `clients/python/tests/driver.py`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { createAdaptorServer } from "@hono/node-server";
import { afterAll, beforeAll, describe, onTestFinished } from "vitest";
import { PYTHON_CLIENT, python } from "../../infra/python.js";
import { ApiError, type HandoffClient, HandoffError } from "../../service/client/index.js";
import { subject } from "../service/client/world.js";
import { hasPrograms } from "../support/servers.js";

type Flavour = "Handoff" | "AsyncHandoff";

/** Declares the cases that `load` imports, with every client of their world a Python one. */
export function inPython(flavour: Flavour, load: () => Promise<unknown>) {
  describe.runIf(hasPrograms("python-tools"))(`Python's ${flavour}`, async () => {
    let driver: Driver;
    subject.language = "Python";
    beforeAll(() => {
      driver = new Driver();
      subject.connect = (fetch, home) => proxy(driver, { flavour, home, url: listen(fetch) }, []);
    });
    afterAll(() => driver.close());
    await load();
  });
}

async function listen(fetch: (request: Request) => Promise<Response>) {
  const server = createAdaptorServer({
    overrideGlobalObjects: false,
    fetch: (request, { incoming }) =>
      fetch(request).catch(() => {
        incoming.socket.destroy();
        return new Response();
      }),
  });
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

function proxy(
  driver: Driver,
  client: { url: Promise<string>; [more: string]: unknown },
  path: string[],
): HandoffClient {
  return new Proxy(() => {}, {
    get: (_, name: string) => (name === "then" ? undefined : proxy(driver, client, [...path, name])),
    apply(_, __, args) {
      const answer = (async () => driver.call({ ...client, url: await client.url }, path, args))();
      async function* items() {
        const { iterator } = await answer;
        for (let next = await driver.ask({ iterator }); "value" in next; next = await driver.ask({ iterator })) {
          yield next.value;
        }
      }
      const iterated = items();
      const awaited = answer.then((reply) => ("value" in reply ? reply.value : iterated));
      return Object.assign(awaited, { [Symbol.asyncIterator]: () => iterated, next: () => iterated.next() });
    },
  });
}

class Driver {
  readonly #child = spawn(python, ["-m", "tests.driver"], { cwd: PYTHON_CLIENT, stdio: ["pipe", "pipe", "inherit"] });
  readonly #listeners = new Map<number, (message) => void>();

  constructor() {
    createInterface(this.#child.stdout).on("line", (line) => {
      const message = JSON.parse(line, (_, value) =>
        value?.$bytes === undefined ? value : Buffer.from(value.$bytes, "base64"),
      );
      this.#listeners.get(message.id)(message);
    });
  }

  async close() {
    this.#child.kill();
    await once(this.#child, "close");
  }

  async call(client: object, path: string[], args: unknown[]) {
    const signal = args.at(-1)?.signal;
    return this.ask({ client, path, args: await Promise.all(args.map((arg) => this.#encode(arg))) }, signal);
  }

  ask(request: object, signal?: AbortSignal) {
    return new Promise((resolve, reject) => {
      const id = this.#listen(({ error, raised, ...reply }) => {
        if (signal?.aborted) reject(signal.reason);
        else if (raised) reject(new Error(raised));
        else if (!error) resolve(reply);
        else if (!error.status) reject(new HandoffError(error.code, error.message, error));
        else reject(new ApiError({ ...error.details, code: error.code, status: error.status, detail: error.message }));
      });
      this.#send({ id, ...request });
      signal?.addEventListener("abort", () => this.#send({ cancel: id }));
    });
  }

  async #encode(value: unknown) {
    if (value instanceof Uint8Array) return { $bytes: Buffer.from(value).toString("base64") };
    if (value instanceof ReadableStream) return { $stream: (await buffer(value)).toString("base64") };
    if (typeof value === "function") return { $callback: this.#listen((message) => this.#callBack(value, message)) };
    if (value?.constructor !== Object) return value;
    const entries = Object.entries(value).filter(([name]) => name !== "signal");
    return Object.fromEntries(await Promise.all(entries.map(async ([name, each]) => [name, await this.#encode(each)])));
  }

  /** Python waits for the answer, so a callback is as good a pause point as it is in this process. */
  #callBack(callback, { id, value }) {
    try {
      callback(value);
      this.#send({ returned: id });
    } catch (error) {
      this.#send({ returned: id, raised: error.message });
    }
  }

  #listen(listener: (message) => void) {
    return this.#listeners.set(this.#listeners.size, listener).size - 1;
  }

  #send(message: object) {
    this.#child.stdin.write(`${JSON.stringify(message)}\n`);
  }
}
