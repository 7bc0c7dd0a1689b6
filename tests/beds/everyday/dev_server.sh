# Vite tells its page of a save. The test makes that from the machine, once the file `ready` exists.
echo 'export default "before"' > word.js
cat > watch.js <<'END'
import { on, once } from "node:events";
import fs from "node:fs";
import { createServer } from "vite";
import WebSocket from "ws";

const server = await createServer({ logLevel: "error", server: { host: "127.0.0.1", port: 0 } });
await once(server.watcher, "ready");
await server.listen();
const [url] = server.resolvedUrls.local;
const show = async () => console.log((await (await fetch(`${url}word.js`)).text()).split("\n")[0]);
await show();
for await (const [message] of on(new WebSocket(url.replace("http", "ws"), "vite-hmr"), "message")) {
  const { type } = JSON.parse(message);
  console.log(type);
  if (type !== "connected") break;
  fs.writeFileSync("ready", "");
}
await show();
process.exit();
END
npm_install vite@5 ws@8
node watch.js
