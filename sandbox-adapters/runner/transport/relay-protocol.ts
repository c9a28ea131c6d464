import { type Digest, sha256 } from "../../../exporters/format/digest.js";

/** An encoded frame on its way through a provider that carries only text and files, and may damage either. */
export type Parcel = { size: number; digest: Digest } & ({ base64: string } | { file: string });

/** What `relay` reads on stdin, as JSON. Files are names in the spool folder. */
export interface Delivery {
  request: Parcel;
  /** Files that the caller has finished with. Naming them here spares a round trip for each. */
  discard: string[];
}

/** Starts the line on which `relay` prints its reply's parcel, or `null` if the request did not arrive whole. */
export const RELAY_MARK = "handoff-relay:";

export function spoolFolder(state: string): string {
  return `${state}/spool`;
}

export function isWhole(parcel: Parcel, bytes: Buffer): boolean {
  return bytes.length === parcel.size && sha256(bytes) === parcel.digest;
}
