import type { TestProject } from "vitest/node";
import { TestCluster } from "./cluster.js";

declare module "vitest" {
  interface ProvidedContext {
    clusterFolder: string;
  }
}

export default async function setUp(project: TestProject) {
  const cluster = await TestCluster.start();
  project.provide("clusterFolder", cluster.folder);
  return () => cluster.close();
}
