import { createS3Client } from "../../../exporters/stores/s3-client.js";
import { type Fault, passOn } from "../../support/fault-proxy.js";

/** The headers of a request to the test's MinIO, signed with the credentials in `env`. */
export async function sign(env, signingService: string, { method, url, headers, body }) {
  const { protocol, hostname, pathname: path, searchParams } = new URL(url, env.AWS_ENDPOINT_URL);
  const signer = await createS3Client(env, 1000).config.signer();
  const request = { method, protocol, hostname, path, query: Object.fromEntries(searchParams), headers, body };
  return (await signer.sign(request, { signingService })).headers;
}

/** Turns MinIO into a store that accepts `If-None-Match` and ignores it. */
export function ignoreCreateOnly(env): Fault {
  return async (exchange) => {
    const { "if-none-match": _, authorization, ...headers } = exchange.headers;
    exchange.headers = await sign(env, "s3", { ...exchange, headers });
    await passOn(exchange);
  };
}
