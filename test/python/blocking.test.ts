import { inPython } from "./driver.js";

inPython("Handoff", async () => {
  await import("../service/client/client.test.js");
  await import("../service/client/exclusions.test.js");
  await import("../service/client/exec.test.js");
  await import("../service/client/pull.test.js");
  await import("../service/client/repository-warnings.test.js");
});
