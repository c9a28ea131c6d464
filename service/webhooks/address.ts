import ipaddr from "ipaddr.js";
import { HandoffError } from "../../common/errors.js";

/** Every public IPv6 address is in here. The rest includes forms that stand for an IPv4 address. */
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

/** A URL's host as a resolver or a socket takes it. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[(.*)\]$/, "$1");
}

function isPublic(address: ipaddr.IPv4 | ipaddr.IPv6): boolean {
  return address.range() === "unicast" && (address.kind() === "ipv4" || address.match(GLOBAL_IPV6));
}

/** Whether a webhook for `host` may connect to `address`: a public one, or one that the config lists either way. */
export function mayConnect(host: string, address: string, allowHosts: readonly string[]): boolean {
  const parsed = ipaddr.process(address);
  const lists = (entry: string): boolean =>
    ipaddr.isValid(entry)
      ? ipaddr.process(entry).toString() === parsed.toString()
      : entry.toLowerCase() === host.toLowerCase();
  return isPublic(parsed) || allowHosts.some(lists);
}

/** It does not say what a name resolved to, which would map the service's network for a tenant. */
export function addressForbidden(host: string): HandoffError {
  return new HandoffError(
    "address_forbidden",
    `${host} is not a public address; the service's config can list it in webhooks.allowHosts`,
  );
}

/** Refuses a host that is itself a forbidden address. A name is checked when it is resolved. */
export function assertLiteralAllowed(url: URL, allowHosts: readonly string[]): void {
  const host = hostOf(url);
  if (ipaddr.isValid(host) && !mayConnect(host, host, allowHosts)) throw addressForbidden(host);
}
