// A TCP proxy whose connections can be made to fail. Each fault gives how many it struck, and spares later ones.

import { once } from "node:events";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** PostgreSQL's ReadyForQuery with no transaction open: what came before it has been committed. */
export const endsTransaction = (data) => data.includes("Z\0\0\0\x05I");

/** Each new connection goes to the port that `target` has then. `isAwaited` picks the replies that `loseReplies` loses. */
export async function startWire(scope, target, isAwaited = () => true) {
  const links = new Set();
  const cut = ({ near, far }) => [near, far].forEach((socket) => socket.destroy());

  const server = net.createServer({ noDelay: true }, (near) => {
    const far = net.connect({ port: target.port, host: "127.0.0.1", noDelay: true });
    const link = { near, far };
    links.add(link);
    near.on("data", (data) => link.silent || far.write(data));
    far.on("data", (data) => {
      if (link.silent) return;
      if (!link.losing || !isAwaited(data)) return near.write(data);
      link.lost = true;
      cut(link);
    });
    for (const [socket, other] of [
      [near, far],
      [far, near],
    ]) {
      socket.on("error", () => {});
      socket.on("close", () => {
        links.delete(link);
        if (!link.silent) other.destroySoon();
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const wire = {
    target,
    port: server.address().port,
    cut() {
      links.forEach(cut);
      return links.size;
    },
    /** The near end hears nothing more. The far end either sees a close, or hears nothing too. */
    async halfOpen(durationMs, closesFarEnd) {
      const struck = [...links].filter((link) => !link.silent);
      for (const link of struck) {
        link.silent = true;
        if (closesFarEnd) link.far.destroy();
      }
      await sleep(durationMs);
      struck.forEach(cut);
      return struck.length;
    },
    async loseReplies(durationMs) {
      const armed = [...links];
      for (const link of armed) link.losing = true;
      await sleep(durationMs);
      for (const link of armed) link.losing = false;
      return armed.filter((link) => link.lost).length;
    },
  };
  scope.defer(() => server.close() && wire.cut());
  return wire;
}
