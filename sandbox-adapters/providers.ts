// The table of providers. Each is exported under the name that an environment gives as its `adapter`.
export { custom } from "./custom/provider.js";
export { daytona } from "./daytona/provider.js";
export { docker } from "./docker/provider.js";
export { e2b } from "./e2b/provider.js";
export { kubernetes } from "./kubernetes/provider.js";
export { local } from "./local/provider.js";
export { ssh } from "./ssh/provider.js";
