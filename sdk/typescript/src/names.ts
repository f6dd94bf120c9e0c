// The protocol spells settings as `allow-host` and results as `public_key`.

import { UsageError } from "./errors.js";

export function camel(name: string): string {
  return name.replace(/[-_](.)/g, (_, letter: string) => letter.toUpperCase());
}

/** The same members, with camel-case names at the top. */
export function camelKeys(sent: unknown): unknown {
  return Object.fromEntries(Object.entries(sent as object).map(([name, value]) => [camel(name), value]));
}

export function settings(given: object): Record<string, unknown> {
  const isRecord = (value: unknown): value is Record<string, string> =>
    typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
  // JSON would leave it out, and a misspelt `onPermission` would allow everything.
  const callback = Object.entries(given).find(([, value]) => typeof value === "function");
  if (callback) throw new UsageError(`unknown callback \`${callback[0]}\`; the callbacks are onEvent, onPermission and onHost`);
  return Object.fromEntries(
    Object.entries(given).map(([name, value]: [string, unknown]) => [
      name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
      isRecord(value) ? Object.entries(value).map(([variable, text]) => `${variable}=${text}`) : value,
    ]),
  );
}
