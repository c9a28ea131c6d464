import { expect, test } from "vitest";
import type { Instance } from "../simulation/instance.js";
import { person } from "../simulation/people.js";
import type { Fate } from "../simulation/scheduler.js";
import { World } from "../simulation/world.js";

test.each(["before", "after"])(
  "a record is sent again when a late delete of its damaged copy lands %s the repair is noted",
  (when) =>
    World.with({}, async (world) => {
      const [slow, quick] = [world.instances[0], await world.start()];
      const take = async (owner: Instance, names: string[], fate: Fate = "done") => {
        for (const name of names) {
          await world.scheduler.quiet();
          const effect = world.scheduler.pending.find((one) => one.owner === owner);
          expect(effect.name).toBe(name);
          await world.step(effect, fate);
        }
      };
      const remove = ["delete journal", "journal.unsent"];

      slow.begin("put", ({ workspaces }) => workspaces.put(person("owner"), "w", {}));
      await take(slow, ["workspace.put"]);
      await take(slow, ["create journal"], "damaged");
      await take(slow, ["read journal", "read journal"]);
      quick.begin("flush", ({ context }) => context.journal.flushAll());
      await take(quick, ["create journal", "read journal", "read journal", ...remove]);
      quick.begin("flush again", ({ context }) => context.journal.flushAll());
      await take(quick, ["create journal", "read journal"]);
      if (when === "after") await take(quick, ["journal.sent"]);
      await take(slow, remove);
      await world.work();

      expect(world.checker.mayLackRecords).toBe(false);
      await world.windDown();
    }),
);
