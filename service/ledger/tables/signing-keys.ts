export interface PublicKeyRow {
  id: string;
  publicKey: string;
  createdAt: number;
}

export interface SigningKeyRow extends PublicKeyRow {
  /** Only the current key has one. */
  privateKey: string | null;
}
