import type { IncomingMessage } from "node:http";

type Header = [name: string, value: string];

/** The two names under which a previewed server is known. */
export interface Origins {
  /** What the visitor's browser shows. */
  outside: URL;
  port: number;
  /** Otherwise the server is told that it was asked as `localhost`, the one name that every dev server accepts. */
  keepHost: boolean;
}

const HOP_BY_HOP = /^(connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade)$/;
const API_KEY = /hk_[0-9a-f]{64}/;
const CONSOLE_COOKIE = /^\s*handoff_[0-9a-f]{8}\s*=/;
const FORWARDING = /^(forwarded|x-forwarded-(host|proto|port))$/;

export function pairsOf({ rawHeaders }: IncomingMessage): Header[] {
  return rawHeaders.flatMap((name, at): Header[] => (at % 2 ? [] : [[name, rawHeaders[at + 1] as string]]));
}

/** Passes each header that is meant for the far end through `change`, which drops it by returning nothing. */
function relayed(message: IncomingMessage, change: (name: string, value: string) => string | undefined): Header[] {
  const named = (message.headers.connection ?? "").toLowerCase().split(/\s*,\s*/);
  return pairsOf(message).flatMap(([written, value]): Header[] => {
    const name = written.toLowerCase();
    const isForThisHop = HOP_BY_HOP.test(name) || (named.includes(name) && name !== "content-length");
    const changed = isForThisHop ? undefined : change(name, value);
    return changed === undefined ? [] : [[written, changed]];
  });
}

function withOrigin(address: string, from: string[], to: string): string {
  const origin = from.find((each) => address.startsWith(each) && /^([/?#]|$)/.test(address.slice(each.length)));
  return origin ? to + address.slice(origin.length) : address;
}

/** What the process is sent. It runs an agent's code, so nothing that would let it call Handoff may be among it. */
export function requestHeaders(request: IncomingMessage, { outside, port, keepHost }: Origins): Header[] {
  const inside = `localhost:${port}`;
  const headers = relayed(request, (name, value) => {
    if (name === "cookie") {
      const own = value.split(";").filter((cookie) => !CONSOLE_COOKIE.test(cookie) && !API_KEY.test(cookie));
      return own.join(";").trim() || undefined;
    }
    // Node has already answered an `Expect`.
    if (name === "host" || name === "expect" || FORWARDING.test(name) || API_KEY.test(value)) return undefined;
    const namesOrigin = !keepHost && (name === "origin" || name === "referer");
    return namesOrigin ? withOrigin(value, [outside.origin], `http://${inside}`) : value;
  });
  if (request.headers["transfer-encoding"]) headers.push(["Transfer-Encoding", "chunked"]);
  if (!keepHost) return [["Host", inside], ...headers];
  const proto = outside.protocol.slice(0, -1);
  return [["Host", outside.host], ...headers, ["X-Forwarded-Host", outside.host], ["X-Forwarded-Proto", proto]];
}

/** What the visitor is sent. A cookie is kept to the preview's own host. */
export function responseHeaders(response: IncomingMessage, { outside, port }: Origins): Header[] {
  const inside = ["localhost", "127.0.0.1", "[::1]"].map((host) => `http://${host}:${port}`);
  const headers = relayed(response, (name, value) => {
    if (name === "set-cookie") return value.replace(/;\s*domain\s*=[^;]*/gi, "");
    return name === "location" ? withOrigin(value, inside, outside.origin) : value;
  });
  // The host name is the secret, and by default browsers tell it to every site that the page loads from.
  if (!response.headers["referrer-policy"]) headers.push(["Referrer-Policy", "same-origin"]);
  return headers;
}

/** A message's first line and headers, as they go on the wire. */
export function headOf(firstLine: string, headers: Header[]): Buffer {
  return Buffer.from([firstLine, ...headers.map((header) => header.join(": ")), "", ""].join("\r\n"), "latin1");
}
