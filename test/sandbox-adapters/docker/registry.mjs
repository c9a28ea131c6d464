// A registry of one image, `team/bare:1`, whose one layer is the tar file named. It runs beside a test's daemon.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { gzipSync } from "node:zlib";

const TYPE = "application/vnd.docker";
const blobs = new Map();

function blob(mediaType, bytes) {
  const digest = `sha256:${createHash("sha256").update(bytes).digest("hex")}`;
  blobs.set(digest, [mediaType, bytes]);
  return { mediaType, digest, size: Buffer.byteLength(bytes) };
}

const tar = readFileSync(process.argv[2]);
const rootfs = { type: "layers", diff_ids: [blob("application/x-tar", tar).digest] };
const config = { architecture: process.arch.replace("x64", "amd64"), os: "linux", config: {}, rootfs };
const manifest = {
  schemaVersion: 2,
  mediaType: `${TYPE}.distribution.manifest.v2+json`,
  config: blob(`${TYPE}.container.image.v1+json`, JSON.stringify(config)),
  layers: [blob(`${TYPE}.image.rootfs.diff.tar.gzip`, gzipSync(tar, { level: 1 }))],
};
blobs.set("1", blobs.get(blob(manifest.mediaType, JSON.stringify(manifest)).digest));

const FAULTS = {
  private: [401, "UNAUTHORIZED", "authentication required"],
  popular: [429, "TOOMANYREQUESTS", "You have reached your pull rate limit"],
};

createServer(({ url }, response) => {
  const [, , , name, , reference] = url.split("/");
  const [type, bytes] = url === "/v2/" ? ["application/json", "{}"] : (name === "bare" && blobs.get(reference)) || [];
  if (type)
    return response.writeHead(200, { "content-type": type, "content-length": Buffer.byteLength(bytes) }).end(bytes);
  const [status, code, message] = FAULTS[name] ?? [404, "MANIFEST_UNKNOWN", "manifest unknown"];
  response.writeHead(status, { "content-type": "application/json", "retry-after": "0" });
  response.end(JSON.stringify({ errors: [{ code, message }] }));
}).listen(5000, "127.0.0.1", () => console.log("listening"));
