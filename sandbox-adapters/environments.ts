import { z } from "zod";
import * as providers from "./providers.js";

type Schema = (typeof providers)[keyof typeof providers]["schema"];

const schemas = Object.values(providers).map(({ schema }) => schema) as [Schema, ...Schema[]];

export const environmentSchema = z.discriminatedUnion("adapter", schemas);

export type Environment = z.output<typeof environmentSchema>;
