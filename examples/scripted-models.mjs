// Stand-ins for a model, so that the frameworks' examples need no key and no network. A script is a list of steps.
// A step is a tool call, `[name, input, id?]`, or a final answer; or a function from the last tool result to one of those.
import { randomUUID } from "node:crypto";

const SCRIPT = "echo $((6 * 7)) > answer.txt";
const quote = (result) => `The tool said: ${result}`;

async function take(step, result) {
  const taken = typeof step === "function" ? await step(result) : step;
  return typeof taken === "string"
    ? { text: taken }
    : { name: taken[0], input: taken[1], id: taken[2] ?? randomUUID() };
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export async function openaiModel(
  steps = [
    ["apply_patch", { type: "create_file", path: "answer.sh", diff: `+${SCRIPT}\n` }],
    ["exec_command", { cmd: "sh answer.sh" }],
    "Done.",
    ["exec_command", { cmd: "cat answer.txt" }],
    quote,
  ],
) {
  const { assistantMessage, functionCall, modelResponder, ScriptedModel } = await import("@openai/agents/testing");
  const respond = async (step, { request }) => {
    const last = request.input.at(-1);
    const { text, name, input, id } = await take(step, asText(last.output?.text ?? last.output ?? last.status));
    if (name === "apply_patch")
      return [{ type: "apply_patch_call", callId: id, status: "completed", operation: input }];
    return [name ? functionCall(name, input, { callId: id }) : assistantMessage(text)];
  };
  return new ScriptedModel(steps.map((step) => modelResponder((call) => respond(step, call))));
}

export async function langchainModel(
  steps = [
    ["write_file", { file_path: "/workspace/answer.sh", content: SCRIPT }],
    ["execute", { command: "sh answer.sh" }],
    "Done.",
    ["execute", { command: "cat answer.txt" }],
    quote,
  ],
) {
  const { BaseChatModel } = await import("@langchain/core/language_models/chat_models");
  const { AIMessage } = await import("@langchain/core/messages");
  const left = [...steps];
  class ScriptedModel extends BaseChatModel {
    _llmType() {
      return "scripted";
    }
    bindTools() {
      return this;
    }
    async _generate(messages) {
      const { text = "", name, input, id } = await take(left.shift(), messages.at(-1).text);
      const message = new AIMessage({ content: text, tool_calls: name ? [{ name, args: input, id }] : [] });
      return { generations: [{ text, message }] };
    }
  }
  return new ScriptedModel({});
}

export async function aiSdkModel(
  steps = [
    ["writeFile", { path: "answer.sh", content: SCRIPT }],
    ["bash", { command: "sh answer.sh" }],
    "Done.",
    ["bash", { command: "cat answer.txt" }],
    quote,
  ],
) {
  const { MockLanguageModelV3 } = await import("ai/test");
  const left = [...steps];
  return new MockLanguageModelV3({
    async doGenerate({ prompt }) {
      const { text, name, input, id } = await take(left.shift(), asText(prompt.at(-1).content[0].output?.value));
      const call = { type: "tool-call", toolCallId: id, toolName: name, input: JSON.stringify(input) };
      return {
        content: [name ? call : { type: "text", text }],
        finishReason: { unified: name ? "tool-calls" : "stop" },
        usage: { inputTokens: {}, outputTokens: {} },
        warnings: [],
      };
    },
  });
}
