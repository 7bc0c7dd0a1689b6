# An Express app in TypeScript, which a native program from npm bundles.
cat > app.ts <<'END'
import express from "express";
export const app = express().get("/:n", (request, response) => response.json({ price: 2 * Number(request.params.n) }));
END
cat > app.test.js <<'END'
import assert from "node:assert";
import { fork } from "node:child_process";
import { once } from "node:events";
import os from "node:os";
import test from "node:test";
import { app } from "./dist/app.js";

test("over HTTP", async () => {
  const server = app.listen(0);
  await once(server, "listening");
  const response = await fetch(`http://localhost:${server.address().port}/21`, { headers: { connection: "close" } });
  assert.deepEqual(await response.json(), { price: 42 });
  server.close();
});
test("a child process", async () => assert.deepEqual((await once(fork("child.js"), "message"))[0], "hello"));
test("the surroundings", () => assert(os.userInfo().username && os.cpus().length && os.networkInterfaces().lo));
END
echo 'process.send("hello", () => process.disconnect())' > child.js
npm_install express@4 esbuild@0.25
quietly npm ci --no-audit --no-fund --prefer-offline
quietly npx esbuild app.ts --format=esm --outdir=dist
node --test --test-reporter=tap app.test.js | grep -Ev 'duration_ms|^ *(---|\.\.\.|type:)'

# Where the project is on another mount than the home, pnpm would by default put its store in the project.
rm -r node_modules
echo '{"private": true}' > package.json
quietly npx --yes pnpm@9 add is-number@7
LC_ALL=C ls -A
