from ipaddress import ip_address

from deskbox.egress.policy import NetworkPolicy
from deskbox.egress.worker import names
from deskbox.egress.worker.names import Names

SHARED = ip_address("203.0.113.5")


def test_a_shared_address_is_named_only_when_the_name_is_clear(monkeypatch):
    known, now = Names(), [0]
    monkeypatch.setattr(names.time, "monotonic", lambda: now[0])
    known.add("a.test", [SHARED])
    known.add("b.test", [SHARED])
    assert [known.host_at(SHARED, asked) for asked in ("a.test", "forged.test", None)] == ["a.test", *[str(SHARED)] * 2]
    now[0] += names.TTL + 1
    known.add("a.test", [SHARED])
    assert known.host_at(SHARED) == "a.test"


def test_a_stand_in_is_the_same_in_the_next_worker_and_closed_until_it_is_looked_up():
    host, first, second = ip_address("2001:db8::6"), Names(), Names()
    stand_in = first.as_ipv4(host)
    assert (stand_in.version, first.real_address(stand_in)) == (4, host)
    assert NetworkPolicy("public", ("0.0.0.0/0",)).denial_reason(second.real_address(stand_in), 80)
    assert second.as_ipv4(host) == stand_in
