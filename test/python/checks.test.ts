import { describe, expect, test } from "vitest";
import { PYTHON_CLIENT, python } from "../../infra/python.js";
import { launch } from "../support/cli.js";
import { hasPrograms } from "../support/servers.js";

async function expectSuccess(program: string, args: string[]) {
  const { status, stdout, stderr } = await launch(program, args, {}).ended;
  expect(status, stdout + stderr).toBe(0);
}

describe.runIf(hasPrograms("python-tools", "git"))("the Python client", { timeout: 600_000 }, () => {
  test("has the models and routes of today's OpenAPI", () =>
    expectSuccess(process.execPath, ["--import", "tsx", "scripts/generate-python.ts", "--check"]));

  test.each(["ruff check", "ruff format --check", "mypy", "pytest -q"])("passes %s", (command) =>
    expectSuccess("sh", ["-c", `cd "$0" && exec "$1" -m ${command}`, PYTHON_CLIENT, python]),
  );
});
