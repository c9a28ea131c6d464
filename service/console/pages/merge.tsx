import type { JSX } from "hono/jsx/jsx-runtime";
import type { Conflict } from "../../api/operation.js";
import type { HandoffClient } from "../../client/client.js";
import { ifFound } from "../../client/errors.js";
import type { Source } from "../../client/files.js";
import { operationHref, treeHref } from "../links.js";
import { Combined, choiceOf, type Picked, pickedIn } from "../parts/combined.js";
import { Button, Form, OperationLink } from "../parts/elements.js";
import { Heading, page } from "../parts/layout.js";
import { type Excerpt, excerptOf, Preview } from "../parts/preview.js";
import { Icon, type Refusal, Refused } from "../parts/status.js";
import { Code, Request } from "../parts/text.js";
import { attempt, type Call, field, type Routes } from "../visit.js";
import { label } from "../words.js";
import { heldFor } from "./decisions.js";
import { errorPage } from "./error.js";

const SIDES = ["operation", "head"] as const;
const PREVIEWED_PATHS = 20;
const PREVIEW_BYTES = 32 * 1024;
/** From this many paths on, one choice can stand for all that are left open. */
const MANY_PATHS = 6;
const CHOICE = "choice:";

type Content = Excerpt | "folder" | "absent";

/** A form turns a line break in a name into two characters, so paths travel encoded. */
function fieldOf(path: string): string {
  return CHOICE + Buffer.from(path).toString("base64url");
}

/** Every path that the form showed, with what was picked for it. */
function choicesOf(c: Call): Map<string, Picked> {
  const sent = new Map(c.var.form);
  const pick = (path: string): Picked => {
    const { value = sent.get("rest"), typed } = pickedIn(sent, fieldOf(path));
    return { value, typed };
  };
  const paths = c.var.form.getAll("path").map((name) => Buffer.from(name.slice(CHOICE.length), "base64url").toString());
  return new Map(paths.map((path) => [path, pick(path)]));
}

export function addMerge(routes: Routes): void {
  routes.get("/operations/:id/merge", (c) => mergePage(c, c.req.param("id"), new Map()));

  routes.post("/operations/:id/merge", async (c) => {
    const { client } = c.var;
    const id = c.req.param("id");
    const choices = choicesOf(c);
    const all = [...choices].map(([path, picked]) => [path, choiceOf(picked)] as const);
    const chosen = Object.fromEntries(all.flatMap(([path, choice]) => (choice ? [[path, choice]] : [])));
    const request = { hold: field(c, "hold") ?? "", choices: chosen, head: Number(field(c, "head")) };
    const { problem } = await attempt(client.holds.merge(id, request));
    if (!problem) return c.redirect(operationHref(id), 303);
    if (problem.code === "head_moved") {
      for (const path of problem.paths as string[])
        choices.set(path, { value: undefined, typed: choices.get(path)?.typed });
      return mergePage(c, id, choices, problem);
    }
    if (problem.code === "approval_required") return mergePage(c, id, choices, problem);
    if (problem.code !== "unresolved_conflict") return errorPage(c, problem);
    return mergePage(c, id, choices, problem, problem.conflicts as Conflict[]);
  });
}

async function contentOf(client: HandoffClient, source: Source, path: string): Promise<Content> {
  const listing = await ifFound(client.files.list(source, { path, limit: 1 }));
  if (!listing) return "absent";
  // A folder lists what it holds, and anything else itself.
  const entry = listing.items.find((item) => item.path === path);
  return entry ? excerptOf(client, source, entry, PREVIEW_BYTES) : "folder";
}

async function mergePage(
  c: Call,
  id: string,
  choices: Map<string, Picked>,
  problem?: Refusal,
  newer: Conflict[] = [],
): Promise<Response> {
  const { client } = c.var;
  const { operation, hold } = await heldFor(c, id, "merge");
  // A side can still be chosen where the two cannot be compared.
  const { value: now } = await attempt(client.holds.conflicts(id, { limit: PREVIEWED_PATHS }));
  const { head } = now ?? (await client.workspaces.get(operation.workspace));
  const compared = new Map(now?.items.map((item) => [item.path, item]));
  const sources = { operation: { operation: id }, head: { workspace: operation.workspace, version: head } };
  const titles = { operation: "This operation's", head: `The head's (v${head})` };
  const reasons = new Map([...newer, ...hold.conflicts].map(({ path, reason }) => [path, reason]));
  const paths = [...new Set([...reasons.keys(), ...choices.keys()])];
  const contents = await Promise.all(
    paths
      .slice(0, PREVIEWED_PATHS)
      .map((path) => Promise.all(SIDES.map((side) => contentOf(client, sources[side], path)))),
  );
  const many = paths.length >= MANY_PATHS;
  return page(
    c,
    { title: "Merge", area: "Operations", status: problem?.status },
    <>
      <Heading title="Choose a side for each path" trail={[<OperationLink id={id} />]}>
        <Request of={operation} brief /> and other work both changed these. Everything else merges by itself, nothing
        runs again, and the side you leave stays readable.
      </Heading>
      {problem && <Refused problem={problem} />}
      <Form action={operationHref(id, "merge")} carries={{ hold: hold.digest, head }} class="stack">
        {paths.map((path, at) => (
          <fieldset class="conflict">
            <legend>
              <Code value={path} /> <span class="quiet">{label(reasons.get(path) ?? "")}</span>
            </legend>
            <input type="hidden" name="path" value={fieldOf(path)} />
            {SIDES.map((side, column) => (
              <div class="card flush side">
                <div class="change-head">
                  <label class="inline">
                    <input
                      type="radio"
                      name={fieldOf(path)}
                      value={side}
                      required={!many}
                      checked={choices.get(path)?.value === side}
                    />
                    {titles[side]}
                  </label>
                  {contents[at]?.[column] !== "absent" && (
                    <a href={treeHref(sources[side], "files", { path })} target="_blank" rel="noopener">
                      Open in a new tab
                    </a>
                  )}
                </div>
                <SideContent content={contents[at]?.[column]} other={contents[at]?.[1 - column]} />
              </div>
            ))}
            <Combined field={fieldOf(path)} sides={compared.get(path)} picked={choices.get(path)} />
          </fieldset>
        ))}
        <div class="actions">
          {many && (
            <label class="inline">
              For paths with no choice
              <select name="rest">
                <option value="">Ask me</option>
                {SIDES.map((side) => (
                  <option value={side}>{titles[side]}</option>
                ))}
              </select>
            </label>
          )}
          <Button to={operationHref(id)}>Go back</Button>
          <button type="submit" class="button primary">
            <Icon shape="merge" />
            Merge
          </button>
        </div>
      </Form>
    </>,
  );
}

function SideContent({ content, other }: { content?: Content; other?: Content }): JSX.Element | null {
  if (!content) return null;
  if (typeof content === "string") return <p class="omitted">{content === "folder" ? "A folder." : "Deleted."}</p>;
  return (
    <div class="scroll">
      <Preview excerpt={content} against={typeof other === "object" ? other.lines : undefined} />
    </div>
  );
}
