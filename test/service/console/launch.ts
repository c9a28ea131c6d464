import { chromium } from "playwright-core";
import { findProgram } from "../../../infra/programs.js";

const FLAGS = [
  "--no-sandbox",
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
];

/** The machine's own Chromium, able to reach nothing but loopback. */
export function launchBrowser() {
  return chromium.launch({ executablePath: findProgram("chromium"), args: FLAGS });
}
