// A web server for a sandbox. Its arguments are the addresses to listen on, each as PORT or PORT@HOST.
const { createHash } = require("node:crypto");
const { createServer } = require("node:http");

let [requests, sent, streams] = [0, 0, 0];

const ROUTES = {
  echo: (request, response) => request.pipe(response),
  counts: (_, response) => response.end(JSON.stringify({ requests, sent, streams })),
  set: (_, response, query) => response.writeHead(Number(query.get("status")), JSON.parse(query.get("headers"))).end(),
  refuse: (_, response) => response.writeHead(413).end("too large"),
  garbage: (request) => request.socket.end("this is not HTTP\r\n\r\n"),
  hangup: (request) => request.socket.destroy(),
  half: (request, response) => response.write("the first half", () => request.socket.destroy()),
  unlisten: (request, response) => {
    request.socket.server.close();
    response.end();
  },
  events(_, response) {
    streams++;
    response.writeHead(200, { "content-type": "text/event-stream" }).write("data: first\n\n");
    response.once("close", () => streams--);
  },
  flood(_, response) {
    const block = Buffer.alloc(65536);
    const fill = () => {
      do sent += block.length;
      while (response.write(block));
    };
    response.on("drain", fill);
    fill();
  },
};

function answer(request, response) {
  const { pathname, searchParams } = new URL(request.url.replace(/^\/+/, "/"), "http://localhost");
  if (pathname !== "/counts") requests++;
  const route = ROUTES[pathname.slice(1)];
  if (route) return route(request, response, searchParams);
  const { method, url, headers, socket } = request;
  response.end(JSON.stringify({ method, url, headers, port: socket.localPort }));
}

/** Shakes hands as a WebSocket server does, sends the request's headers, and then echoes bytes. */
function upgrade({ url, headers }, socket) {
  socket.on("error", () => {});
  if (url === "/denied") return socket.end("HTTP/1.1 403 Forbidden\r\nContent-Length: 2\r\n\r\nno");
  const accept = createHash("sha1").update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`);
  const head = ["HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", "Upgrade: websocket"];
  head.push(`Sec-WebSocket-Accept: ${accept.digest("base64")}`, `X-Seen: ${JSON.stringify(headers)}`);
  socket.write(`${head.join("\r\n")}\r\n\r\nhello`);
  socket.pipe(socket);
}

const listening = process.argv.slice(2).map((address) => {
  const [port, host = "127.0.0.1"] = address.split("@");
  const server = createServer(answer).on("upgrade", upgrade);
  return new Promise((resolve) => server.listen(Number(port), host, () => resolve(server.address().port)));
});
Promise.all(listening).then((ports) => console.log(`listening on ${ports.join(" ")}`));
