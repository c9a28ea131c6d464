// Makes this process's file and compression calls finish at once instead of on the thread pool. They are the same
// system calls, but the machine's timing no longer decides their order, and a seed costs far less.
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import zlib from "node:zlib";

for (const name of ["brotliCompress", "brotliDecompress"] as const) {
  const inline = (bytes, options, done) => done(null, zlib[`${name}Sync`](bytes, options));
  Object.defineProperty(zlib, name, { value: inline });
}

for (const name of ["link", "mkdir", "readFile", "readdir", "rename", "rmdir", "stat", "unlink", "writeFile"]) {
  fs.promises[name] = async (...given) => fs[`${name}Sync`](...given);
}

Object.assign(fs.promises, {
  async open(path: string, flags: string) {
    const file = fs.openSync(path, flags);
    return {
      stat: async () => fs.fstatSync(file),
      read: async (bytes, offset, length, at) => ({ bytesRead: fs.readSync(file, bytes, offset, length, at) }),
      write: async (bytes, offset) => ({ bytesWritten: fs.writeSync(file, bytes, offset) }),
      sync: async () => fs.fsyncSync(file),
      close: async () => fs.closeSync(file),
    };
  },
});

syncBuiltinESMExports();
