import { inPython } from "./driver.js";

// Both clients run the same code for folders, so those cases are shared out between the two.
inPython("AsyncHandoff", async () => {
  await import("../service/client/client.test.js");
  await import("../service/client/push.test.js");
  await import("../service/client/families.test.js");
});
