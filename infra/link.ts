import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** The servers' own keep-alives would end a dead connection at last, and so does this. */
const LINGER_MS = 60_000;

/** A way to one loopback port that can be cut without either end being told. */
export class Link {
  readonly #server = createServer({ pauseOnConnect: true, noDelay: true }, (near) => this.#accept(near));
  readonly #sockets = new Set<Socket>();
  /** Each silences one connection that is being carried. */
  readonly #carried = new Set<() => void>();
  /** Present while it is cut. */
  #waiting?: Socket[];

  private constructor(private readonly target: number) {}

  static async to(port: number): Promise<Link> {
    const link = new Link(port);
    await once(link.#server.listen(0, "127.0.0.1"), "listening");
    return link;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  /** The same address, by way of this link. */
  through(url: string): string {
    return Object.assign(new URL(url), { port: this.port }).href.replace(/\/$/, "");
  }

  /** Open connections go silent for good, as when a router forgets them. New ones wait, as a repeated SYN does. */
  cut(): void {
    this.#waiting ??= [];
    for (const silence of [...this.#carried]) silence();
  }

  repair(): void {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    for (const near of waiting) this.#carry(near);
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #keep(socket: Socket): Socket {
    this.#sockets.add(socket);
    return socket.on("error", () => {}).once("close", () => this.#sockets.delete(socket));
  }

  #accept(near: Socket): void {
    this.#keep(near);
    if (this.#waiting) this.#waiting.push(near);
    else this.#carry(near);
  }

  #carry(near: Socket): void {
    if (near.destroyed) return;
    const far = this.#keep(connect({ port: this.target, host: "127.0.0.1", noDelay: true }));
    const ends = [
      [near, far],
      [far, near],
    ] as const;
    const silence = (): void => {
      this.#carried.delete(silence);
      for (const [from, to] of ends) from.unpipe(to).resume();
      setTimeout(() => far.destroy(), LINGER_MS).unref();
    };
    this.#carried.add(silence);
    for (const [from, to] of ends) {
      from.pipe(to);
      from.once("close", () => this.#carried.delete(silence) && to.destroySoon());
    }
  }
}
