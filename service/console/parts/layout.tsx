import { html } from "hono/html";
import type { Child } from "hono/jsx";
import type { JSX } from "hono/jsx/jsx-runtime";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { isAdministrator } from "../../app/service.js";
import type { EventFilter } from "../../client/resources.js";
import { HOME, href } from "../links.js";
import { type Call, useVisit, VisitContext } from "../visit.js";
import { Button, Form } from "./elements.js";
import { plain } from "./text.js";

const AREAS = {
  Attention: HOME,
  Operations: href(["operations"]),
  Workspaces: href(["workspaces"]),
  Processes: href(["processes"]),
  Sandboxes: href(["sandboxes"]),
  Tenants: href(["tenants"]),
};

export interface Frame {
  title: string;
  area?: keyof typeof AREAS;
  /** The events that make this page out of date. Without it the page never changes by itself. */
  live?: EventFilter & { retry?: "soon" };
  status?: number;
  narrow?: boolean;
}

export function page(c: Call, frame: Frame, content: Child): Response | Promise<Response> {
  const document = (
    <VisitContext.Provider value={c.var.visit}>
      <Document {...frame}>{content}</Document>
    </VisitContext.Provider>
  );
  return c.html(html`<!doctype html>${document}`, (frame.status ?? 200) as ContentfulStatusCode);
}

function Document({ title, area, live, narrow, children }: Frame & { children: Child }): JSX.Element {
  return (
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <meta name="color-scheme" content="light dark" />
        <title>{`${plain(title)} · Handoff`}</title>
        <link rel="icon" href={href(["assets", "icon.svg"])} />
        <link rel="stylesheet" href={href(["assets", "console.css"])} />
        {live && <script type="module" src={href(["assets", "live.js"])} />}
      </head>
      <body>
        <a class="skip" href="#main">
          Skip to content
        </a>
        <Bar area={area} />
        <main
          id="main"
          tabindex={-1}
          class={narrow ? "narrow" : undefined}
          data-feed={live && href(["feed"], { ...live })}
        >
          {children}
        </main>
        <div role="status">
          <p class="toast" id="outdated" hidden>
            This has changed since you opened it. What you see is kept as it was. <Button to="">Reload</Button>
          </p>
          <p class="toast" id="signed-out" hidden>
            This page's session has ended, or another tab has signed in. <Button to="">Reload</Button>
          </p>
          <p class="toast" id="deleted" hidden>
            What this page shows has been deleted. <Button to={HOME}>Go to the first page</Button>
          </p>
        </div>
      </body>
    </html>
  );
}

function Bar({ area }: Pick<Frame, "area">): JSX.Element {
  const identity = useVisit()?.identity;
  return (
    <header class="bar">
      <a class="brand" href={HOME}>
        <img src={href(["assets", "icon.svg"])} alt="" width="24" height="24" />
        Handoff
      </a>
      {identity && (
        <>
          <nav aria-label="Console">
            {Object.entries(AREAS)
              .filter(([name]) => name !== "Tenants" || isAdministrator(identity))
              .map(([name, address]) => (
                <a href={address} aria-current={name === area ? "page" : undefined}>
                  {name}
                </a>
              ))}
          </nav>
          <div class="account">
            <span id="connection" />
            <span class="who">
              <bdi>{identity.name}</bdi>{" "}
              <span class="quiet">
                {identity.role} in {identity.tenant}
              </span>
            </span>
            <Form action={href(["sign-out"])}>
              <button type="submit" class="button small">
                Sign out
              </button>
            </Form>
          </div>
        </>
      )}
    </header>
  );
}

interface HeadingProps {
  title: Child;
  /** Links to the pages above this one. */
  trail?: Child[];
  actions?: Child;
  children?: Child;
}

export function Heading({ title, trail, actions, children }: HeadingProps): JSX.Element {
  return (
    <header class="heading" id="heading">
      {trail && (
        <nav class="trail" aria-label="Breadcrumb">
          {trail.map((step) => (
            <span>{step}</span>
          ))}
        </nav>
      )}
      <div class="headline">
        <h1>{title}</h1>
        {actions && <div class="actions">{actions}</div>}
      </div>
      {children && <div class="lead">{children}</div>}
    </header>
  );
}
