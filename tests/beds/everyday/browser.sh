# Playwright drives the machine's Chromium through a page on loopback.
cat > check.js <<'END'
import { once } from "node:events";
import http from "node:http";
import { chromium } from "playwright-core";

const html = `<!doctype html><button onclick="this.textContent = 2 * 21">Price</button><a download="bill" href="/">Bill</a>`;
const server = http.createServer((_, response) => response.setHeader("content-type", "text/html").end(html));
await once(server.listen(0, "127.0.0.1"), "listening");
const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"];
const browser = await chromium.launch({ executablePath: process.argv[2], args });
const page = await browser.newPage();
page.setDefaultTimeout(0);
await page.goto(`http://127.0.0.1:${server.address().port}`);
await page.click("button");
// The width shows that the fonts are the same.
console.log("the button says", await page.textContent("button"), (await page.locator("button").boundingBox()).width);
const [download] = await Promise.all([page.waitForEvent("download"), page.click("a")]);
await download.saveAs("bill.html");
await page.screenshot({ path: "page.png" });
await browser.close();
server.close();
END
npm_install playwright-core@1
node check.js "$(command -v chromium)"
wc -c bill.html
head -c 4 page.png | tail -c 3
