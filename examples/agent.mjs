// An agent that works over several turns, each of which may land in a different sandbox.
//   HANDOFF_URL=… HANDOFF_API_KEY=… node examples/agent.mjs [WORKSPACE]
import { HandoffClient, needsPerson } from "sandbox-handoff/client";

const handoff = new HandoffClient();
const workspace = process.argv[2] ?? "agent-example";

// Stands in for a model, which would choose each action from the result of the last.
const runTests = { kind: "exec", command: ["node", "sum.test.mjs"], onFailure: "keep" };
const actions = [
  { kind: "write", path: "sum.mjs", content: "export const sum = (a, b) => a - b;\n" },
  {
    kind: "write",
    path: "sum.test.mjs",
    content: 'import { sum } from "./sum.mjs";\nprocess.exitCode = sum(2, 3) === 5 ? 0 : 1;\n',
  },
  runTests,
  { kind: "write", path: "sum.mjs", content: "export const sum = (a, b) => a + b;\n", overwrite: true },
  runTests,
  { kind: "exec", command: ["sh", "-c", "echo 'sum is fixed' | tee report.txt"], outputs: [{ path: "report.txt" }] },
];

for (const [turn, action] of actions.entries()) {
  // With a key for each turn, this program can crash and start again without repeating an action.
  let operation = await handoff.run(workspace, action, {
    idempotencyKey: `${workspace}-turn-${turn}`,
    onLog: ({ stream, text }) => process[stream].write(text),
  });
  // Recovering only looks for a result, so it is always safe. Running again is a person's decision.
  if (operation.hold?.allowed.includes("recover")) operation = await handoff.holds.recover(operation.id);
  if (needsPerson(operation)) {
    console.log(`Waiting for a person: handoff show ${operation.id}`);
    operation = await handoff.operations.wait(operation.id, { until: "ended" });
  }
  console.log(`turn ${turn}: ${action.kind} ${operation.state}${operation.error ? ` (${operation.error.code})` : ""}`);
}

console.log(`report.txt holds: ${await handoff.files.read({ workspace }, "report.txt")}`);
