import { HandoffError } from "../../../common/errors.js";
import { encodeFrame, NO_BODY } from "../../../exporters/format/frame.js";
import { MAX_FRAME_BYTES } from "../../../exporters/format/limits.js";
import { fetchRequest, missingObjects, objectsRequest } from "../../api/files.js";
import { AGENTS, READERS, type Route, route } from "../route.js";

const BYTES = "application/octet-stream";

/** The last frame says how the stream ended, so that a client can tell damage in the store from a lost connection. */
async function* framed(packs: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let last: object = { end: true };
  try {
    for await (const body of packs) yield* encodeFrame({ header: {}, body });
  } catch (error) {
    if (!(error instanceof HandoffError)) throw error;
    last = { error: { code: error.code, message: error.message } };
  }
  yield Buffer.concat(encodeFrame({ header: last, body: NO_BODY }));
}

export const objectRoutes: Route[] = [
  route({
    method: "POST",
    path: "/v1/objects/missing",
    id: "findMissingObjects",
    summary: "Ask which of these objects your tenant lacks",
    access: AGENTS,
    body: objectsRequest,
    answer: missingObjects,
    handle: async ({ service, actor, body }) => ({ missing: await service.content(actor).missing(body.digests) }),
  }),
  route({
    method: "POST",
    path: "/v1/packs",
    id: "uploadPack",
    summary: "Store a pack of objects for an import to name",
    access: AGENTS,
    uploads: BYTES,
    status: 204,
    handle: ({ service, actor, exchange }) =>
      exchange.uploads.inTurn(actor.tenant, async () => {
        const pack = await exchange.wholeBody(MAX_FRAME_BYTES);
        await exchange.confirm();
        await service.content(actor).acceptPack(pack);
        return new Response(null, { status: 204 });
      }),
  }),
  route({
    method: "POST",
    path: "/v1/objects/fetch",
    id: "fetchObjects",
    summary: "Download objects as a stream of frames, each holding a pack",
    access: READERS,
    body: fetchRequest,
    downloads: BYTES,
    handle: ({ service, actor, body, exchange }) =>
      exchange.stream(() => framed(service.content(actor).packs(body.digests, body)), {
        headers: { "content-type": BYTES },
      }),
  }),
];
