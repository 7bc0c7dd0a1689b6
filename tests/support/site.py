"""A small web site for the browser, served from inside a box: it runs there as a script."""

import http.server
import re
import time
import zlib
from pathlib import Path

PORT = 8000
HOME, OTHER_SITE = f"http://localhost:{PORT}", f"http://127.0.0.1:{PORT}"

PAGES = {
    "/": "<title>Shop</title><a href=/order target=_blank>Order</a>",
    "/order": f"""<title>Order</title><form action=/done method=post enctype=multipart/form-data>
        <label>Name <input name=name></label> <label><input type=checkbox name=gift> Gift</label>
        <select name=size aria-label=Size><option>S<option value=l>Large</select>
        <input type=file name=file id=file hidden><button type=button onclick="file.click()">Attach</button>
        <input type=hidden name=terms id=terms><button>Send</button></form><iframe src={OTHER_SITE}/terms></iframe>
        <script>onmessage = event => terms.value = event.data</script>""",
    "/terms": """<button onclick="parent.postMessage('agreed', '*'); this.textContent = 'Thanks'">Agree</button>""",
    "/toys": """<title>Toys</title><body style="margin: 0; height: 3000px">
        <input id=field value=old><button id=ask onclick="out.textContent = prompt('Who?', 'nobody')">Ask</button>
        <p id=out></p><p id=hidden hidden>x</p><p id=over onmouseover="out.textContent = 'hovered'">Over</p>
        <p id=thing draggable=true>Thing</p>
        <p id=bin ondragover="return false" ondrop="out.textContent = 'dropped'">Bin</p>
        <button id=spin onclick="for (;;);">Spin</button><a id=slow href=/slow>Slow</a>
        <button id=later onclick="setTimeout(() => out.textContent = 'At last', 300)">Later</button>
        <div id=tile style="width: 50px; height: 40px; margin-top: 2000px; background: #f00"></div>
        <script>onwheel = event => out.textContent = `wheel ${event.isTrusted}`;
        console.warn("careful"); fetch("/missing")</script>""",
    "/nested": f"""<p>Light</p><div id=host><b>slotted</b></div><iframe src={OTHER_SITE}/terms></iframe>
        <iframe hidden src=/></iframe><button onclick="this.textContent = 'Hit'">Aim</button>
        <iframe loading=lazy src=/ style="margin-top: 20000px"></iframe><iframe loading=lazy sandbox src=/></iframe>
        <script>host.attachShadow({{mode: "open"}}).innerHTML = "<style></style><p>Dark <slot></slot></p>"</script>""",
    "/portal": f"<iframe src={OTHER_SITE}/></iframe>",
    "/tall": "<title>Tall</title><body style='margin: 0'>"
    + "".join(f"<a style='display: block; height: 4px' href=/{number}>link {number}.</a>" for number in range(5000)),
    "/endless": "<title>Endless</title><p>Begun</p><img src=/slow>",
    "/stuck-frame": f"<p>Around</p><iframe src={OTHER_SITE}/spinner></iframe>",
    "/spinner": "<script>onmessage = () => { for (;;); }</script>",
    "/phone": """<meta name=viewport content="width=device-width"><body style="margin: 0; height: 2000px">
        <button style="position: absolute; left: 200px; top: 1100px; width: 40px; height: 40px; background: red"
        onclick="document.title = 'Hit'"></button>""",
    "/broken": "<script src=/broken.js></script><script>\nlet = = 1</script>",
    "/broken.js": "console.error('plain');\nconsole.error(new Error('logged'));\n"
    "function inner() {\n  null.x;\n}\ninner();",
    "/sign-in": "<form action=/done method=post><input name=password id=password><button id=send>Go</button></form>",
    "/papers": """<a id=here href=/report.pdf>Report</a> <a id=away href=/report.pdf target=_blank>Report</a>
        <form action=/report.pdf method=post><button id=make>Make</button></form>""",
    "/nagging": """<button id=nag onclick="for (;;) alert('Again')">Nag</button>
        <button id=guard onclick="onbeforeunload = event => event.preventDefault()">Guard</button>""",
    "/greeting": "<script>alert('Hello')</script>",
    "/stuck": "<title>Stuck</title><p>Before</p><script>for (;;);</script>",
}


def pdf_of(*streams):
    """Returns a PDF with a page for each content stream."""
    font = b"<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = b" ".join(b"%d 0 R" % (3 + 2 * number) for number in range(len(streams)))
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(streams), kids)]
    for packed in map(zlib.compress, streams):
        page = b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources%s/Contents %d 0 R>>"
        objects += [page % (font, len(objects) + 2)]
        objects += [b"<</Filter/FlateDecode/Length %d>>\nstream\n%s\nendstream" % (len(packed), packed)]
    content, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(content))
    return content + table + trailer


REPORT = pdf_of(*(b"BT /F 12 Tf 50 700 Td (%s) Tj ET" % text for text in (b"Sales rose", b"Costs fell")), b"")
PDF_HEADERS = {"Content-Type": "application/pdf", "Content-Security-Policy": "default-src 'none'"}


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            time.sleep(600)
        elif self.path == "/receipt":
            self.answer("paid", {"Content-Disposition": 'attachment; filename="receipt.txt"'})
        elif self.path == "/report.pdf":
            self.answer(REPORT, PDF_HEADERS)
        elif self.path == "/huge.pdf":
            self.answer(REPORT + bytes(51 << 20), PDF_HEADERS)
        elif self.path == "/remember":
            self.answer("", {"Set-Cookie": "who=ana; Max-Age=9999"})
        else:
            self.answer(
                PAGES.get(self.path, f"cookies: {self.headers['Cookie']}"),
                status=404 if self.path == "/missing" else 200,
            )

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/report.pdf":
            return self.answer(REPORT, PDF_HEADERS)
        if self.path == "/echo":
            return self.answer(form, {"Set-Cookie": "visit=crumb; Path=/echo"}, status=422)
        values = "|".join(re.findall(r"\r\n\r\n(.*?)\r\n--", form))
        return self.answer(f"<title>Done</title><p>{values}</p><a href=/receipt>Receipt</a>")

    def answer(self, text, headers=None, status=200):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html; charset=utf-8", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text if isinstance(text, bytes) else text.encode())

    def log_message(self, *_):
        pass


def serve_in(box):
    box.upload("/tmp/site/shop.py", Path(__file__).read_bytes())
    box.start("exec python3 /tmp/site/shop.py")
    return box


if __name__ == "__main__":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Site)
    print("up", flush=True)
    server.serve_forever()
