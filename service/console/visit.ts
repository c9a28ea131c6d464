import type { HttpBindings } from "@hono/node-server";
import type { Context, Hono } from "hono";
import { createContext, useContext } from "hono/jsx";
import { HandoffError } from "../../common/errors.js";
import type { Identity, Problem } from "../api/access.js";
import type { Role } from "../api/requests.js";
import type { HandoffClient } from "../client/client.js";
import { ApiError } from "../client/errors.js";
import { describeAccess } from "../http/route.js";

/** Someone who is signed in. */
export interface Visit {
  identity: Identity;
  /** What their forms must send back. */
  token: string;
}

export interface Env {
  Bindings: Partial<HttpBindings>;
  Variables: {
    visit: Visit;
    /** Carries the visitor's key, so a page can do nothing that the API would refuse them. */
    client: HandoffClient;
    form: URLSearchParams;
  };
}

export type Routes = Hono<Env>;
export type Call = Context<Env>;

export const VisitContext = createContext<Visit | undefined>(undefined);

export function useVisit(): Visit | undefined {
  return useContext(VisitContext);
}

/** Only decides what is offered. The API decides what is allowed. */
export function useMay(roles: readonly Role[]): boolean {
  const visit = useVisit();
  return visit !== undefined && roles.includes(visit.identity.role);
}

/** Keeps a form from someone whom the API would refuse once they had filled it in. */
export function assertRole(c: Call, roles: readonly Role[]): void {
  const { role } = c.var.visit.identity;
  if (!roles.includes(role))
    throw new HandoffError("forbidden", `this needs ${describeAccess(roles)}; yours is ${role}`);
}

/** An empty field is an absent one. */
export function field(c: Call, name: string): string | undefined {
  return c.var.form.get(name) || undefined;
}

export function query(c: Call, name: string): string | undefined {
  return c.req.query(name) || undefined;
}

/** A page's script sends this, with the token of the session that the page was made for. */
export const REFRESH_HEADER = "handoff-refresh";

/** A page that refreshes itself keeps the log that it has. */
export function isRefresh(c: Call): boolean {
  return c.req.header(REFRESH_HEADER) !== undefined;
}

/** How long a press waits for work that goes on without it. Its page then follows that work. */
export const BRIEFLY = { waitSeconds: 2 };

/** The feed's present end. Taken before a page reads anything, so that no later change is missed. */
export async function feedCursor(c: Call): Promise<string> {
  return (await c.var.client.events.page({ cursor: "now", limit: 1 })).nextCursor ?? "now";
}

export type Attempt<T> = { value: T; problem?: undefined } | { value?: undefined; problem: Problem };

/** For a part that a page can do without: a hold has to be readable while the store is down. */
export async function attempt<T>(answer: Promise<T>): Promise<Attempt<T>> {
  try {
    return { value: await answer };
  } catch (error) {
    if (error instanceof ApiError && error.status !== 401) return { problem: error.problem };
    throw error;
  }
}
