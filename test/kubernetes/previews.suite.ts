import { test } from "vitest";
import { carriesEverything } from "../service/previews/fixture.js";
import { cluster, ownNamespace } from "./fixture.js";

test("a preview reaches a process in a pod", async () => {
  await carriesEverything({ ...cluster.environment, namespace: await ownNamespace() });
});
