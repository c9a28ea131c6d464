export const DELETES_AT_ONCE = 16;
export const RECORD_READS_AT_ONCE = 16;
export const NODES_AT_ONCE = 512;
/** Packs that are read whole. Each costs about twice its size in memory. */
export const PACKS_AT_ONCE = 4;
/** Bounds how long a walk over a tree keeps the event loop busy. */
export const ENTRIES_AT_ONCE = 8192;
