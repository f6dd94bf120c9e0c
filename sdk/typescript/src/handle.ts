// Waiting for calls. A wait that is aborted cancels its call.

import { Connection, type Reply, type Sent, type Surroundings } from "./connection.js";
import { ClosedError } from "./errors.js";
import { settings } from "./names.js";
import type { Abortable, Listeners } from "./types.js";

export const ignore = (): undefined => undefined;

/** Sends a call unless the signal has come already, and waits for its reply or the signal. */
async function abortable(signal: AbortSignal | undefined, send: () => Sent, giveUp: (sent: Sent) => void): Promise<Reply & Sent> {
  signal?.throwIfAborted();
  const sent = send();
  const { promise: aborted, reject } = Promise.withResolvers<never>();
  const abort = (): void => {
    giveUp(sent);
    reject(signal?.reason);
  };
  signal?.addEventListener("abort", abort);
  try {
    return { ...sent, ...(await Promise.race([sent.reply, aborted])) };
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/** Makes a call that needs no handle. */
export async function alone(method: string, params: object, signal?: AbortSignal): Promise<Reply> {
  const connection = Connection.for();
  const send = (): Sent => {
    const sent = connection.send(method, params, undefined, {});
    const release = (): void => connection.release(sent.id);
    void sent.reply.then(release, release);
    return sent;
  };
  return abortable(signal, send, ({ id }) => connection.cancel(id));
}

export interface CallOptions extends Abortable {
  data?: Uint8Array | undefined;
  /** What aborting does, in place of cancelling the call alone. */
  giveUp?: (sent: Sent) => void;
}

/** An open sandbox or work. */
export class Handle {
  #closing: Promise<Reply> | undefined;

  private constructor(
    readonly connection: Connection,
    readonly id: number,
  ) {}

  static async open(method: string, more: object, options: Listeners & Abortable, at?: Surroundings): Promise<[Handle, unknown]> {
    const { onEvent, onPermission, onHost, signal, ...config } = options;
    const connection = Connection.for(at);
    const params = { ...more, config: settings(config), ask: Boolean(onPermission), ask_host: Boolean(onHost) };
    const send = (): Sent => {
      const sent = connection.send(method, params, undefined, { onEvent, onPermission, onHost });
      sent.reply.catch(() => connection.release(sent.id));
      return sent;
    };
    const { id, result } = await abortable(signal, send, ({ id }) => {
      connection.cancel(id);
      new Handle(connection, id).close("close", { discard: true }).catch(ignore);
    });
    return [new Handle(connection, id), result];
  }

  async call(method: string, params: object = {}, { data, signal, giveUp }: CallOptions = {}): Promise<Reply & Sent> {
    if (this.#closing) throw new ClosedError("it has been closed; open another");
    const send = (): Sent => this.connection.send(method, { ...params, handle: this.id }, data);
    return abortable(signal, send, giveUp ?? (({ id }) => this.connection.cancel(id)));
  }

  /** Makes the last call. Closing again only waits for that. */
  close(method: string, params: object = {}): Promise<Reply> {
    if (this.#closing && method !== "close") return this.call(method);
    return (this.#closing ??= this.call(method, params).finally(() => this.connection.release(this.id)));
  }

  cancel(): void {
    this.connection.cancel(this.id);
  }
}

/** The use of a handle's sandbox. A turn's ends before its work does. */
export class Lease {
  isOver = false;

  constructor(readonly handle: Handle) {}

  async call(method: string, params: object, options?: CallOptions): Promise<Reply & Sent> {
    if (this.isOver) throw new ClosedError("that sandbox ended with its turn");
    return this.handle.call(method, params, options);
  }
}
