import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { findProgram } from "../../infra/programs.js";
import { IMAGES } from "./images.js";

export default function setUp(): void {
  if (!["buildah", "mmdebstrap", "docker", "micromamba"].every(findProgram)) {
    throw new Error("The image's tests need micromamba, and `apt-get install buildah docker.io mmdebstrap`.");
  }
  execFileSync("bash", [fileURLToPath(new URL("build.sh", import.meta.url)), IMAGES], { stdio: "inherit" });
}
