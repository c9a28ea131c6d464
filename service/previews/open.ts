import type { Context } from "../app/context.js";
import type { Service } from "../app/service.js";
import type { Listening } from "../http/listen.js";
import type { Previews } from "./previews.js";

/** Loads nothing until a preview is made or visited, since most commands do neither. */
export function previewsOf(context: Context, closeParts: (() => Promise<void>)[]): Service["previews"] {
  let opened: Promise<Previews> | undefined;
  let ownServer: Promise<Listening> | undefined;

  function open(): Promise<Previews> {
    opened ??= import("./previews.js").then(({ Previews }) => {
      const previews = new Previews(context);
      closeParts.push(() => previews.close());
      return previews;
    });
    return opened;
  }

  /** A caller in process reached the service through no port, so its previews get one of their own. */
  async function serveOwn(): Promise<Listening> {
    const [{ listen }] = await Promise.all([import("../http/listen.js"), open()]);
    const listening = await listen(
      { host: "127.0.0.1", port: 0 },
      { context, previews },
      () => (_request, response) => {
        response.writeHead(404).end();
      },
    );
    closeParts.push(listening.close);
    return listening;
  }

  const previews: Service["previews"] = {
    async create(maker, id, request) {
      if (maker.keyId !== null) return (await open()).create(maker, id, request);
      ownServer ??= serveOwn();
      return (await open()).create({ ...maker, serviceUrl: (await ownServer).url }, id, request);
    },
    revoke: async (actor, id) => (await open()).revoke(actor, id),
    connect: async (address) => (await open()).connect(address),
  };
  return previews;
}
