// Writes the generated parts of `clients/python` from today's routes. With `--check` it only fails if one is stale.
import { spawnSync } from "node:child_process";
import { PYTHON_CLIENT, providePython, python } from "../infra/python.js";
import { describeApi } from "../service/http/openapi.js";
import { routes } from "../service/http/routes/index.js";

const lack = await providePython();
if (lack) throw new Error(`There is no Python to generate with: ${lack}`);
const { status, error } = spawnSync(python, ["tools/generate.py", ...process.argv.slice(2)], {
  cwd: PYTHON_CLIENT,
  input: JSON.stringify(describeApi(routes)),
  stdio: ["pipe", "inherit", "inherit"],
});
if (error) throw error;
process.exitCode = status ?? 1;
