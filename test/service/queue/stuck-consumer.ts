// A process that takes a wake-up, says so, and does not finish it. It closes its queue when its input ends.
import { once } from "node:events";
import { silentLog } from "../../../service/app/log.js";
import { BullQueue } from "../../../service/queue/bullmq.js";

const [url, namespace] = process.argv.slice(2);
const queue = new BullQueue(url, namespace, silentLog, 500);
const inputEnded = once(process.stdin.resume(), "end");
await queue.consume(async ({ id }) => {
  process.stdout.write(id);
  await inputEnded;
}, 1);
await inputEnded;
await queue.close();
