import { type FakeSandbox, type Provider, Refusal } from "./provider.js";

/** Few, so that tests meet a second page. */
const PAGE = 2;
const ENVD_VERSION = "0.6.4";

const CONTROL = {
  create: /^POST \/v2\/sandboxes$/,
  list: /^GET \/v2\/sandboxes$/,
  connect: /^POST \/v2\/sandboxes\/([^/]+)\/connect$/,
  pause: /^POST \/sandboxes\/([^/]+)\/pause$/,
  timeout: /^POST \/sandboxes\/([^/]+)\/timeout$/,
  get: /^GET \/sandboxes\/([^/]+)$/,
  kill: /^DELETE \/sandboxes\/([^/]+)$/,
};
const ENVD = {
  start: /^POST \/process.Process\/Start$/,
  input: /^POST \/process.Process\/SendInput$/,
  signal: /^POST \/process.Process\/SendSignal$/,
  upload: /^POST \/files$/,
  download: /^GET \/files$/,
  health: /^GET \/health$/,
};

export type Route = keyof typeof CONTROL | keyof typeof ENVD;

export interface Answer {
  status: number;
  headers?: object;
  body?: unknown;
}

export function routeOf(method: string, path: string): { route: Route; id?: string; isControl: boolean } {
  for (const [route, pattern] of Object.entries({ ...CONTROL, ...ENVD })) {
    const match = pattern.exec(`${method} ${path}`);
    if (match) return { route: route as Route, id: match[1], isControl: route in CONTROL };
  }
  throw new Refusal(404, `no route for ${method} ${path}`);
}

const connection = ({ id, creation, machine }: FakeSandbox) => ({
  sandboxID: id,
  templateID: creation.templateID,
  envdVersion: ENVD_VERSION,
  envdAccessToken: machine.token,
});

/** A list says nothing of the network or of what a timeout does. */
const listed = ({ id, creation, state, startedAt, endAt }: FakeSandbox) => ({
  sandboxID: id,
  templateID: creation.templateID,
  envdVersion: ENVD_VERSION,
  metadata: creation.metadata,
  state,
  startedAt: new Date(startedAt),
  endAt: new Date(endAt),
  cpuCount: 2,
  memoryMB: 512,
});

function list(provider: Provider, team: string, query: URLSearchParams): Answer {
  const wanted = [...new URLSearchParams(query.get("metadata") ?? "")].map((pair) => pair.map(decodeURIComponent));
  const matching = [...provider.sandboxes.values()].filter(
    (sandbox) => sandbox.team === team && wanted.every(([key, value]) => sandbox.creation.metadata?.[key] === value),
  );
  const from = Number(query.get("nextToken") ?? 0);
  const headers = from + PAGE < matching.length ? { "x-next-token": `${from + PAGE}` } : {};
  return { status: 200, headers, body: matching.slice(from, from + PAGE).map(listed) };
}

export async function control(provider: Provider, { route, id, team, query, body }): Promise<Answer> {
  if (!team) throw new Refusal(401, "Invalid API key");
  if (route === "list") return list(provider, team, query);
  if (route === "create") return { status: 201, body: connection(await provider.create(team, body)) };
  const sandbox = provider.get(id, team);
  if (route === "get") {
    const { allow_internet_access: allowInternetAccess, network, autoPause } = sandbox.creation;
    const lifecycle = { onTimeout: autoPause ? "pause" : "kill", autoResume: false };
    return { status: 200, body: { ...listed(sandbox), allowInternetAccess, network, lifecycle } };
  }
  if (route === "connect") {
    await provider.connect(sandbox, body);
    return { status: 200, body: connection(sandbox) };
  }
  if (route === "pause") await provider.pause(sandbox, body.memory);
  else if (route === "timeout") provider.setTimeout(sandbox, body.timeout);
  else await provider.kill(sandbox);
  return { status: 204 };
}
