import type { z } from "zod";
import type { Role } from "../api/requests.js";
import { type Actor, isAdministrator, type Service } from "../app/service.js";
import type { Exchange } from "./exchange.js";
import type { pathParameters } from "./parameters.js";

/** The roles that may call a route, `administrator` for operators of the default tenant, or `public` for no key. */
export type Access = readonly Role[] | "administrator" | "public";

export const READERS: readonly Role[] = ["reader", "agent", "approver", "operator"];
export const AGENTS: readonly Role[] = ["agent", "operator"];
export const APPROVERS: readonly Role[] = ["approver", "operator"];
export const CHECKERS: readonly Role[] = ["agent", "approver", "operator"];
export const OPERATORS: readonly Role[] = ["operator"];

export function mayCall(actor: Actor, access: Exclude<Access, "public">): boolean {
  return access === "administrator" ? isAdministrator(actor) : access.includes(actor.role);
}

export function describeAccess(access: Exclude<Access, "public">): string {
  return access === "administrator"
    ? "an operator of the default tenant"
    : `the role ${access.join(", ").replace(/, (?=\w+$)/, " or ")}`;
}

export type Placeholder = keyof typeof pathParameters;
type PlaceholdersIn<Path> = Path extends `${string}{${infer Name}}${infer Rest}` ? Name | PlaceholdersIn<Rest> : never;
export type Params<Path> = { [Name in PlaceholdersIn<Path> & Placeholder]: z.output<(typeof pathParameters)[Name]> };

export interface Call<P = unknown, Query = unknown, Body = unknown, Who = Actor> {
  service: Service;
  exchange: Exchange;
  actor: Who;
  params: P;
  query: Query;
  body: Body;
}

interface Described {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** OpenAPI's operationId. */
  id: string;
  summary: string;
  /** The media type of a body that is not JSON. */
  uploads?: string;
  /** The media type of an answer that is not JSON. */
  downloads?: string;
  /** 201 when it made something. */
  status?: 201 | 204;
  /** Takes an Idempotency-Key, and answers 200 when the key is repeated. */
  idempotent?: boolean;
}

interface Typed<Path, Who extends Access, Query extends z.ZodRawShape, Body, Answer> extends Described {
  path: Path;
  access: Who;
  query?: Query;
  body?: z.ZodType<Body>;
  answer?: z.ZodType<Answer>;
  handle(
    call: Call<Params<Path>, z.output<z.ZodObject<Query>>, Body, Who extends "public" ? undefined : Actor>,
  ): Promise<NoInfer<Answer> | Response>;
}

export interface Route extends Described {
  path: string;
  access: Access;
  query?: z.ZodRawShape;
  body?: z.ZodType;
  answer?: z.ZodType;
  handle(call: Call<unknown, unknown, unknown, Actor | undefined>): Promise<unknown>;
}

/** One row of the API. It is the only way to add a route, so none exists without a role and a description. */
export function route<
  Path extends string,
  Who extends Access,
  Query extends z.ZodRawShape = Record<never, never>,
  Body = undefined,
  Answer = never,
>(row: Typed<Path, Who, Query, Body, Answer>): Route {
  return row as Route;
}

export function placeholdersOf(path: string): Placeholder[] {
  return [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => name as Placeholder);
}
