// A family is a set of files that only make sense together, such as a database and its write-ahead log. Half of one
// version beside half of another loses data, so whatever combines or filters trees treats a family as one thing.
// Families are recognised by names and sizes, which lets a scan, a merge and a client agree without reading any file.

/** One entry of a folder. Only the types "file" and "folder" are told from the rest. */
export interface Listed {
  name: string;
  type: string;
  /** A file's bytes, where they are known. */
  size?: number;
}

/** Files of one folder that belong together. */
export interface Family {
  /** What a message calls it, such as "SQLite database". */
  kind: string;
  /** The name that stands for the family in a conflict or a choice. */
  main: string;
  /** The names that were listed, `main` first. */
  members: string[];
}

interface FileRule {
  kind: string;
  /** Matches a companion. Without `main`, its first group is the main file's name. */
  companion: RegExp;
  main?: string;
  /** What one companion must match, where the others have names that anything might have. */
  proof?: RegExp;
}

export const SQLITE = "SQLite database";
export const LEVELDB = "LevelDB or RocksDB database";

const FILE_RULES: FileRule[] = [
  { kind: SQLITE, companion: /^(.+)-(?:wal|shm|journal)$/s },
  { kind: "DuckDB database", companion: /^(.+)\.wal$/s },
  { kind: "LMDB database", companion: /^(.+\.mdb)-lock$/s },
  { kind: "LMDB database", companion: /^lock\.mdb$/, main: "data.mdb" },
  {
    kind: LEVELDB,
    companion: /^(?:\d{6,}\.(?:log|ldb|sst|blob)|(?:MANIFEST|OPTIONS)-\d{6,}|IDENTITY|LOCK|LOG(?:\.old(?:\.\d+)?)?)$/,
    main: "CURRENT",
    proof: /^MANIFEST-/,
  },
];

export const REPOSITORY = "repository";

/** A folder is one family if it holds all of these. A name that ends in "/" is a folder's. */
const FOLDER_RULES: [kind: string, marks: string[]][] = [
  [REPOSITORY, ["HEAD", "objects/", "refs/"]],
  ["Mercurial repository", ["requires", "00changelog.i", "store/"]],
  ["PostgreSQL data folder", ["PG_VERSION", "base/", "global/"]],
  ["MySQL data folder", ["ibdata1", "mysql/"]],
  ["MongoDB data folder", ["WiredTiger", "WiredTiger.wt"]],
];
const MARKS = new Set(FOLDER_RULES.flatMap(([, marks]) => marks.map((mark) => mark.replace("/", ""))));

/**
 * The families among a folder's files. To compare versions of a folder, pass the entries of all of them, since a log
 * on one side belongs to the database on the other. A companion without its main file is an ordinary file.
 */
export function familiesIn(entries: Iterable<Listed>): Family[] {
  const files = new Set<string>();
  const paged = new Set<string>();
  for (const { name, type, size } of entries) {
    if (type !== "file") continue;
    files.add(name);
    if (size === undefined || isWholePages(size)) paged.add(name);
  }
  const families = new Map<string, Family>();
  const taken = new Set<string>();
  // In name order a main file comes before the companions that are named after it.
  const claims = FILE_RULES.flatMap((rule) => claimsOf(rule, files)).sort((a, b) => (a.name < b.name ? -1 : 1));
  for (const { kind, main, name } of claims) {
    if (taken.has(main) || taken.has(name) || families.has(name)) continue;
    // "travel" and "travel-journal" may be two notes, unless the first has the size of a database.
    if (name === `${main}-journal` && !main.includes(".") && !paged.has(main)) continue;
    const family = families.get(main) ?? { kind, main, members: [main] };
    family.members.push(name);
    families.set(main, family);
    taken.add(name);
  }
  return [...families.values()];
}

/** Every page size of SQLite and DuckDB is a multiple of 512 bytes. */
function isWholePages(size: number): boolean {
  return size > 0 && size % 512 === 0;
}

/** Where a file would have its logs, if by its size it can be a database. */
export function logsOf(path: string, size: number): string[] {
  return isWholePages(size) ? [`${path}-wal`, `${path}-journal`, `${path}.wal`] : [];
}

function claimsOf({ kind, companion, main, proof }: FileRule, files: ReadonlySet<string>) {
  const claims: { kind: string; main: string; name: string }[] = [];
  if (main && !files.has(main)) return claims;
  for (const name of files) {
    const match = companion.exec(name);
    const owner = match && (main ?? match[1]);
    if (owner && files.has(owner)) claims.push({ kind, main: owner, name });
  }
  return !proof || claims.some(({ name }) => proof.test(name)) ? claims : [];
}

/**
 * The kind of a folder that is one family with everything below it, given its name and entries. `REPOSITORY` covers
 * `.git`, a bare repository and a submodule's git folder.
 */
export function folderFamily(name: string, entries: Iterable<Listed>): string | undefined {
  if (name === ".git") return REPOSITORY;
  const found = new Set<string>();
  for (const entry of entries) {
    if (MARKS.has(entry.name)) found.add(entry.type === "folder" ? `${entry.name}/` : entry.name);
  }
  return FOLDER_RULES.find(([, marks]) => marks.every((mark) => found.has(mark)))?.[0];
}

/**
 * Whether a member of a family holds no data: a lock, a diagnostic log, an index that the next reader rebuilds, or an
 * empty write-ahead log. Reading a database leaves these behind, so a change to them alone is nobody's work.
 */
export function holdsNoData({ main }: Family, name: string, size: number): boolean {
  if (name === main) return false;
  return size === 0 || /-shm$|-lock$|^lock\.mdb$|^LOG(?:$|\.old)/.test(name);
}
