import type { EventType } from "../../api/events.js";
import type { Paging } from "../../client/connection.js";
import { type Commands, pagingOptions, printList, repeatable } from "../define.js";
import { note } from "../terminal.js";
import { age, count, table } from "../views/format.js";

export function addWebhooks(commands: Commands): void {
  const group = commands.group("webhooks", "have events posted to an address", "webhooks list");
  group.add<[string], { type?: EventType[] }>({
    usage: "create <url>",
    summary: "post later events to an address, and print the secret that signs them, this once",
    examples: ["webhooks create https://example.com/hook -w lib --type tag.created --type tag.moved"],
    workspace: true,
    options: [repeatable("--type <type>", "only events of this type")],
    async action(session, [url], { type: types }) {
      const { webhooks } = await session.client();
      const created = await webhooks.create({ url, types, workspace: session.optionalWorkspace });
      await session.print(created, () => [created.secret]);
      note(`Webhook ${created.id}. Its secret cannot be shown again.`);
      if (session.inProcess) note("Events are posted while `handoff serve` or `handoff worker` runs.");
    },
  });

  group.add<[], Paging>({
    usage: "list",
    summary: "list webhooks, without their secrets",
    examples: ["webhooks list"],
    options: pagingOptions(),
    async action(session, _, options) {
      const { webhooks } = await session.client();
      await printList(
        session,
        options,
        (paging) => webhooks.list(paging),
        (items) =>
          table(
            ["WEBHOOK", "STATE", "WORKSPACE", "TYPES", "URL"],
            items.map(({ id, failing, workspace, types, url }) => [
              id,
              failing ? `${failing.code}, ${count(failing.attempts, "attempt")} in ${age(failing.since)}` : "ok",
              workspace ?? "all",
              types?.join(",") ?? "all",
              url,
            ]),
            "No webhooks.",
          ),
      );
    },
  });

  group.add<[string], Paging>({
    usage: "deliveries <id>",
    summary: "list a webhook's attempts, newest first",
    examples: ["webhooks deliveries ID --limit 20"],
    options: pagingOptions(),
    async action(session, [id], options) {
      const { webhooks } = await session.client();
      await printList(
        session,
        options,
        (paging) => webhooks.deliveries(id, paging),
        (items) =>
          table(
            ["EVENT", "TYPE", "ATTEMPT", "AGE", "RESULT"],
            items.map(({ event, type, attempt, at, status, error }) => [
              event,
              type,
              attempt,
              age(at),
              error ? `${error.message} [${error.code}]` : `delivered (${status})`,
            ]),
            "No deliveries yet.",
          ),
      );
    },
  });

  group.add<[string]>({
    usage: "delete <id>",
    summary: "stop posting to it",
    examples: ["webhooks delete ID"],
    action: async (session, [id]) =>
      session.print(await (await session.client()).webhooks.delete(id), () => [`Deleted ${id}`]),
  });
}
