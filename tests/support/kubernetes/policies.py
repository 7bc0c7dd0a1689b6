"""A stand-in for a network plug-in that enforces NetworkPolicy, with iptables, in the namespaces labelled for it.

As with Calico, what is refused is dropped, a pod's rules are there before it starts, and the node reaches every pod.
"""

import http.server
import ipaddress
import json
import socketserver
import subprocess
import threading

ENFORCED = "deskbox.test/network-policy"

_SOCKET = "/run/policies.sock"
PLUGIN = f"""#!/bin/sh
[ "$CNI_COMMAND" = VERSION ] && exec echo '{{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}}'
exec curl -qsf --noproxy '*' --unix-socket {_SOCKET} -H "Pod: $CNI_ARGS" --data-binary @- "http://node/$CNI_COMMAND"
"""
# For each direction: the flags for the pod's end and the peer's, and the field that lists the peers.
_DIRECTIONS = {"Egress": ("-s", "-d", "to"), "Ingress": ("-d", "-s", "from")}


class Enforcer:
    def __init__(self, api):
        self._changed, self._applied = threading.Condition(), None
        self._sandboxes = {}  # a pod's uid and its address
        self._namespaces, self._pods, self._policies = (
            api.mirror(path, self._changed) for path in ("namespaces", "pods", "networkpolicies")
        )

    def start(self):
        enforcer = self

        class Plugin(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                pod = dict(pair.split("=", 1) for pair in self.headers["Pod"].split(";"))
                result = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prevResult")
                enforcer._record(self.path, pod, result)
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(json.dumps(result).encode())

        for job in (socketserver.ThreadingUnixStreamServer(_SOCKET, Plugin).serve_forever, self._follow):
            threading.Thread(target=job, daemon=True).start()

    def _record(self, command, pod, result):
        sandbox, uid = pod["K8S_POD_INFRA_CONTAINER_ID"], pod["K8S_POD_UID"]
        with self._changed:
            if command == "/ADD":
                self._changed.wait_for(lambda: uid in self._pods, 5)
                self._sandboxes[sandbox] = uid, result["ips"][0]["address"].partition("/")[0]
            elif command == "/DEL":
                self._sandboxes.pop(sandbox, None)
            self._apply()

    def _follow(self):
        with self._changed:
            while self._changed.wait():
                self._apply()

    def _apply(self):
        labels = {each["metadata"]["name"]: each["metadata"]["labels"] for each in self._namespaces.values()}
        pods = {address: self._pods[uid] for uid, address in self._sandboxes.values() if uid in self._pods}
        policies = [each for each in self._policies.values() if ENFORCED in labels.get(_namespace(each), {})]
        rules = _Rules(labels, pods, policies).text()
        if rules != self._applied:
            subprocess.run(["iptables-restore", "-w", "--noflush"], input=rules, text=True, check=True)
            self._applied = rules


class _Rules:
    """The iptables rules, in chains that kube-proxy leaves alone and that see Service addresses already translated."""

    def __init__(self, labels, pods, policies):
        self._labels, self._pods, self._policies = labels, pods, policies
        self._lines = []

    def text(self):
        for chain in ("INPUT", "FORWARD"):
            self._lines.append(f"-F {chain}")
            self._lines.append(f"-A {chain} -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")
            self._lines += [f"-A {chain} -j {direction}" for direction in _DIRECTIONS]
        for direction in _DIRECTIONS:
            for address, pod in self._pods.items():
                self._isolate(direction, address, pod)
        return "\n".join(["*mangle", *(f":{chain} -" for chain in _DIRECTIONS), *self._lines, "COMMIT\n"])

    def _isolate(self, direction, address, pod):
        near, far, field = _DIRECTIONS[direction]
        specs = [each["spec"] for each in self._policies if _namespace(each) == _namespace(pod)]
        specs = [spec for spec in specs if direction in spec["policyTypes"] and _selects(spec["podSelector"], pod)]
        for rule in (rule for spec in specs for rule in spec.get(direction.lower(), [])):
            for peer in self._peers(rule.get(field), _namespace(pod)):
                for port in _ports(rule.get("ports"), pod if direction == "Ingress" else self._pods.get(peer)):
                    self._lines.append(f"-A {direction} {near} {address} {far} {peer} {port} -j RETURN")
        if specs:
            self._lines.append(f"-A {direction} {near} {address} -j DROP")

    def _peers(self, peers, namespace):
        for peer in peers or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]:
            if "ipBlock" in peer:
                yield from _blocks(peer["ipBlock"])
                continue
            spaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
            for address, pod in self._pods.items():
                if _matches(spaces, self._labels.get(_namespace(pod), {})) and _selects(peer.get("podSelector"), pod):
                    yield address


def _blocks(block):
    left = [ipaddress.ip_network(block["cidr"], strict=False)]
    for hole in (ipaddress.ip_network(cidr, strict=False) for cidr in block.get("except", [])):
        left = [part for part in left if not part.subnet_of(hole)]
        left = [rest for part in left for rest in (part.address_exclude(hole) if hole.subnet_of(part) else [part])]
    return [str(part) for part in left if part.version == 4]


def _ports(ports, target):
    containers = target["spec"]["containers"] if target else []
    named = {port.get("name"): port["containerPort"] for each in containers for port in each.get("ports", [])}
    if not ports:
        yield ""
    for port in ports or []:
        protocol, first = f"-p {port['protocol'].lower()}", port.get("port")
        if first is None:
            yield protocol
        elif number := named.get(first) if isinstance(first, str) else first:
            yield f"{protocol} --dport {number}:{port.get('endPort', number)}"


def _namespace(item):
    return item["metadata"]["namespace"]


def _selects(selector, pod):
    return _matches(selector or {}, pod["metadata"].get("labels", {}))


def _matches(selector, labels):
    def holds(key, operator, values=()):
        found = labels.get(key) in values if operator.endswith("In") else key in labels
        return found == (operator in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        holds(**expression) for expression in selector.get("matchExpressions", [])
    )
