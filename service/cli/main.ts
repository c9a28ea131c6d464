#!/usr/bin/env node
import { runProgram } from "./program.js";
import { leave } from "./terminal.js";

await leave(await runProgram(process.argv.slice(2)));
