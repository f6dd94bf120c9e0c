// An editor built on the official TypeScript SDK. It starts an agent, runs one turn, allows what it is asked,
// and prints what it saw as JSON.
//
//   node editor.mjs FOLDER PROMPT SESSION-ID-OR-EMPTY PROGRAM [ARGUMENT]...

import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable, Writable } from "node:stream";

import { PROTOCOL_VERSION, client, methods, ndJsonStream } from "@agentclientprotocol/sdk";

const [cwd, text, earlier, program, ...args] = process.argv.slice(2);
const agent = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
const exited = once(agent, "exit");
const seen = { updates: [], permissions: [] };

await client({ name: "test-editor" })
  .onNotification(methods.client.session.update, ({ params }) => void seen.updates.push(params.update))
  .onRequest(methods.client.session.requestPermission, ({ params }) => {
    seen.permissions.push(params.toolCall);
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .connectWith(ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (peer) => {
    const { initialize, session } = methods.agent;
    seen.introduction = await peer.request(initialize, {
      protocolVersion: PROTOCOL_VERSION,
      clientCapabilities: { terminal: true, auth: { terminal: true }, _meta: { "terminal-auth": true } },
    });
    const place = { cwd, mcpServers: [] };
    seen.session = earlier
      ? { ...(await peer.request(session.load, { ...place, sessionId: earlier })), sessionId: earlier }
      : await peer.request(session.new, place);
    seen.turn = await peer.request(session.prompt, {
      sessionId: seen.session.sessionId,
      prompt: [{ type: "text", text }],
    });
  });

agent.stdin.end();
[seen.status] = await exited;
console.log(JSON.stringify(seen));
