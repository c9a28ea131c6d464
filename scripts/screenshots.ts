// Photographs the console of a real service. After `npm run build`: npx tsx scripts/screenshots.ts [--all FOLDER]
// It rewrites docs/images/console.png, or with --all saves every page: light and dark, on a desktop and on a phone.
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { removeTree } from "../exporters/directory/remove.js";
import { launchBrowser } from "../test/service/console/launch.js";
import { openScene } from "./screenshots/scene.js";

const { all } = parseArgs({ options: { all: { type: "string" } } }).values;
const LOOKS = [
  ["light", "light", 1240],
  ["dark", "dark", 1240],
  ["phone-light", "light", 390],
  ["phone-dark", "dark", 390],
] as const;

const home = await mkdtemp(join(tmpdir(), "handoff-screenshots-"));
const scene = await openScene(home);
const browser = await launchBrowser();
try {
  const page = await browser.newPage({ viewport: { width: 1240, height: 802 } });
  const visit = (path: string) => page.goto(`${scene.url}/console${path}`);
  const press = async (name: string) => {
    await Promise.all([page.waitForEvent("load"), page.getByRole("button", { name }).click()]);
    await page.mouse.move(0, 0);
  };
  const shoot = async (name: string) => {
    if (!all) return;
    for (const [look, colorScheme, width] of LOOKS) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 500 });
      await page.screenshot({ path: join(all, `${name}-${look}.png`), fullPage: true });
    }
  };

  await visit("");
  await shoot("sign-in");
  await page.getByLabel("API key").fill(scene.key);
  await press("Sign in");
  await shoot("empty");
  await page.goto("about:blank");
  const operations = await scene.populate();
  await visit("");
  if (all) {
    const { unknown, conflict, deploy, completed } = operations;
    const { process, ...odd } = await scene.addOddities();
    const version = `/workspaces/storefront/versions/${completed.handoff?.version}`;
    const pages = {
      attention: "",
      operations: "/operations",
      ...Object.fromEntries(
        Object.entries({ ...operations, ...odd }).map(([name, { id }]) => [name, `/operations/${id}`]),
      ),
      "re-execute": `/operations/${unknown.id}/re-execute`,
      abandon: `/operations/${unknown.id}/abandon`,
      cancel: `/operations/${deploy.id}/cancel`,
      merge: `/operations/${conflict.id}/merge`,
      "merge-odd": `/operations/${odd.tangled.id}/merge`,
      conflicts: `/operations/${conflict.id}/conflicts`,
      repeated: `/operations/${completed.id}?told=repeated`,
      "fork-merge": "/workspaces/storefront/merge?from=docs-site",
      workspaces: "/workspaces",
      history: "/workspaces/storefront",
      changes: `${version}/changes`,
      folder: `${version}/files`,
      file: `${version}/files?path=src/prices.ts`,
      "file-history": "/workspaces/storefront/history?path=src/prices.ts",
      search: `${version}/search?pattern=monthly`,
      processes: "/processes",
      process: `/processes/${process.id}`,
      stop: `/processes/${process.id}/stop`,
      unsent: "/sign-in?unsent=1",
      error: "/operations/op_unknown",
      sandboxes: "/sandboxes",
      sandbox: `/sandboxes/${completed.execution?.sandbox}`,
      tenants: "/tenants",
      tenant: "/tenants/default",
      "all-holds": "/all/holds",
      "all-operations": "/all/operations",
      "all-sandboxes": "/all/sandboxes",
      drain: "/environments/build/drain",
    };
    for (const [name, path] of Object.entries(pages)) {
      await visit(path);
      await shoot(name);
    }
    await page.getByLabel("Point its workspaces at").selectOption("build-v2");
    await press("Show what would happen");
    await shoot("dry-run");
    await press("Drain build");
    await shoot("drain-report");
  } else {
    await page.screenshot({ path: fileURLToPath(new URL("../docs/images/console.png", import.meta.url)) });
  }
} finally {
  await browser.close();
  await scene.close();
  await removeTree(home);
}
