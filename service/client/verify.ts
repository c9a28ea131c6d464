import { createHash, createPublicKey, type KeyObject, verify } from "node:crypto";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { basename } from "node:path";
import { HandoffError } from "../../common/errors.js";
import { scanDirectory } from "../../exporters/directory/scan/scan.js";
import { sha256 } from "../../exporters/format/digest.js";
import { TreeReader } from "../../exporters/format/tree-reader.js";
import {
  type Attestation,
  attestation,
  type Resource,
  type Statement,
  signedBytes,
  statement,
} from "../api/attestations.js";

export interface VerifyOptions {
  attestation: Attestation;
  /** One or more public keys, as PEM. */
  key: string;
  /** If given, the operation must be this tenant's. All tenants of a service share its key. */
  tenant?: string;
  /** If given, the operation must be this workspace's. */
  workspace?: string;
}

export interface Verification {
  /** The output that the file or folder equals, or "." for the whole tree. */
  subject: string;
  keyId: string;
  statement: Statement;
}

export async function verifyPath(path: string, options: VerifyOptions): Promise<Verification> {
  const { keyId, statement } = openEnvelope(options.attestation, options.key);
  for (const field of ["tenant", "workspace"] as const) {
    const [wanted, signed] = [options[field], statement.predicate.buildDefinition.externalParameters[field]];
    if (wanted !== undefined && wanted !== signed) {
      throw new HandoffError("wrong_origin", `the attestation is from ${field} ${signed}, not ${wanted}`);
    }
  }
  const match = (await stat(path)).isDirectory() ? matchFolder : matchFile;
  return { subject: await match(path, statement.subject), keyId, statement };
}

function keysIn(pem: string): Map<string, KeyObject> {
  const blocks = pem.match(/-----BEGIN PUBLIC KEY-----[^-]+-----END PUBLIC KEY-----/g) ?? [];
  try {
    const keys = blocks.map((block) => createPublicKey(block));
    if (keys.length > 0) return new Map(keys.map((key) => [sha256(key.export({ type: "spki", format: "der" })), key]));
  } catch {
    // A damaged key gets the same advice as none.
  }
  throw new HandoffError("invalid_key", "the key is not a public key in PEM, as `handoff signing-key` prints");
}

/** Nothing in the statement is read before its signature is known to be good. */
function openEnvelope(given: unknown, pem: string): Omit<Verification, "subject"> {
  const envelope = attestation.safeParse(given).data;
  if (!envelope) {
    throw new HandoffError("invalid_attestation", "the attestation is not a DSSE envelope, as `handoff attest` prints");
  }
  const { signatures } = envelope;
  const payload = Buffer.from(envelope.payload, "base64");
  const signed = signedBytes(payload);
  const keys = keysIn(pem);
  const hasSigned = (key: KeyObject): boolean =>
    key.asymmetricKeyType === "ed25519" &&
    signatures.some(({ sig }) => verify(null, signed, key, Buffer.from(sig, "base64")));
  const [keyId] = [...keys].find(([, key]) => hasSigned(key)) ?? [];
  if (keyId === undefined) {
    if (signatures.some(({ keyid = "" }) => keys.has(keyid))) {
      throw new HandoffError("statement_changed", "the statement or its signature was changed after it was signed");
    }
    const fix = "`handoff signing-key --all` also prints earlier keys";
    throw new HandoffError("wrong_key", `the attestation was signed with another key than the one given; ${fix}`);
  }
  const parsed = statement.safeParse(JSON.parse(payload.toString())).data;
  if (!parsed) throw new HandoffError("invalid_attestation", "the statement is not the provenance of an operation");
  return { keyId, statement: parsed };
}

async function matchFile(path: string, subjects: Resource[]): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  const digest = hash.digest("hex");
  const namesakes = subjects.filter(({ name, digest }) => digest.sha256 && basename(name) === basename(path));
  // A file may have been renamed, but one that has an output's name must not pass as some other output.
  const match = (namesakes.length > 0 ? namesakes : subjects).find((subject) => subject.digest.sha256 === digest);
  if (match) return match.name;
  const [namesake] = namesakes;
  throw changed(
    namesake
      ? `${path} is not the attested ${namesake.name}: its SHA-256 is ${digest}, not ${namesake.digest.sha256}`
      : `${path} is not among the attested outputs: none has its SHA-256, ${digest}`,
  );
}

/** A folder matches by its content digest, or else file by file, since copying it may have changed its modes. */
async function matchFolder(path: string, subjects: Resource[]): Promise<string> {
  const { tree, nodes, skipped } = await scanDirectory(path, { untouched: true });
  if (skipped[0]) throw changed(`${path} holds ${skipped[0].path} (${skipped[0].type}), which no output can`);
  const exact = subjects.find(({ digest }) => digest.handoffTree === tree.digest);
  if (exact) return exact.name;

  const found = new Map<string, string | undefined>();
  for await (const { path: name, entry } of new TreeReader(async () => nodes).walk(tree)) {
    if (entry.type !== "folder") found.set(name, entry.type === "file" ? entry.digest : undefined);
  }
  const compared = subjects
    .filter(({ name, digest }) => digest.handoffTree && name !== ".")
    .map(({ name, annotations }) => ({
      name,
      links: annotations?.links,
      differences: differencesOf(found, subjects, name),
    }));
  const [closest] = compared.sort((a, b) => a.differences.length - b.differences.length);
  if (!closest || found.size === 0)
    throw changed(`${path} is neither the attested tree nor a folder among its outputs`);
  const { name, links, differences } = closest;
  if (links && differences.length === 0) {
    throw changed(`${path} is not the attested ${name}, which holds links: a link, a mode or an empty folder differs`);
  }
  if (differences.length === 0) return name;
  const more = differences.length > 1 ? `, and ${differences.length - 1} more differ` : "";
  throw changed(`${path} is not the attested ${name}: ${differences[0]}${more}`);
}

function differencesOf(found: Map<string, string | undefined>, subjects: Resource[], folder: string): string[] {
  const files = subjects.filter(({ name, digest }) => digest.sha256 && name.startsWith(`${folder}/`));
  const attested = new Map(files.map(({ name, digest }) => [name.slice(folder.length + 1), digest.sha256]));
  return [...new Set([...attested.keys(), ...found.keys()])].flatMap((name) => {
    if (!found.has(name)) return `${name} is missing`;
    if (!attested.has(name)) return `${name} is not attested`;
    return found.get(name) === attested.get(name) ? [] : `${name} was changed`;
  });
}

function changed(message: string): HandoffError {
  return new HandoffError("subject_changed", message);
}
