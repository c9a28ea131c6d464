import { randomBytes } from "node:crypto";
import type { Config } from "../app/config.js";

type Domains = Pick<Config, "previewDomain" | "publicUrl">;

/** Browsers take every name under this one to be their own machine. */
const LOCAL_DOMAIN = "localhost";
const PREVIEW_HOST = /^([0-9a-f]{32})\.([a-z0-9.-]+?)\.?(:\d{1,5})?$/;

export interface PreviewAddress {
  token: string;
  /** What the visitor's browser shows. */
  url: URL;
}

/** Too many to guess, and short enough for one label of a host name. */
export function newToken(): string {
  return randomBytes(16).toString("hex");
}

/** The address of a preview on the service that was reached at `serviceUrl`. */
export function previewUrl({ previewDomain, publicUrl }: Domains, token: string, serviceUrl: string): string {
  const { protocol, port } = new URL((previewDomain && publicUrl) || serviceUrl);
  return `${protocol}//${token}.${previewDomain ?? LOCAL_DOMAIN}${port && `:${port}`}/`;
}

/** Undefined unless this `Host` header has the form of a preview's. */
export function previewAt({ previewDomain, publicUrl }: Domains, host = ""): PreviewAddress | undefined {
  const [, token, domain] = PREVIEW_HOST.exec(host.toLowerCase()) ?? [];
  if (!token || (domain !== LOCAL_DOMAIN && domain !== previewDomain)) return undefined;
  const protocol = domain === previewDomain && publicUrl ? new URL(publicUrl).protocol : "http:";
  const url = `${protocol}//${host}`;
  return URL.canParse(url) ? { token, url: new URL(url) } : undefined;
}
