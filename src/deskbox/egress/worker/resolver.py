"""Answers a box's DNS queries."""

import socket

import dns.asyncresolver
import dns.exception
import dns.message
import dns.rcode
import dns.rdatatype
import dns.resolver
import dns.rrset

from .firewall import DeniedError, Firewall

_TTL = 30
_TIMEOUT = 5
# Records that programs need to find a public service. The rest, reverse look-ups above all, would map the LAN.
_FORWARDED = (dns.rdatatype.CNAME, dns.rdatatype.MX, dns.rdatatype.NS, dns.rdatatype.SRV, dns.rdatatype.TXT)


async def answer(firewall: Firewall, wire: bytes, *, datagram: bool) -> bytes | None:
    """Returns the reply to a DNS query, or None if `wire` is not one."""
    try:
        query = dns.message.from_wire(wire)
        response = dns.message.make_response(query, recursion_available=True)
        (question,) = query.question
    except (dns.exception.DNSException, ValueError):
        return None
    try:
        response.answer += await _records(firewall, question)
    except (DeniedError, dns.resolver.NXDOMAIN):
        response.set_rcode(dns.rcode.NXDOMAIN)
    except socket.gaierror as error:
        response.set_rcode(dns.rcode.SERVFAIL if error.errno == socket.EAI_AGAIN else dns.rcode.NXDOMAIN)
    except (OSError, dns.exception.DNSException):
        response.set_rcode(dns.rcode.SERVFAIL)
    return response.to_wire(max_size=max(512, query.payload) if datagram else 65535, prefer_truncation=True)


async def _records(firewall: Firewall, question: dns.rrset.RRset) -> list[dns.rrset.RRset]:
    name = question.name.to_text(omit_final_dot=True).lower()
    if question.rdtype == dns.rdatatype.A:
        addresses = firewall.permitted(await firewall.resolve(name, None, socket.AF_INET), None, name)
        return [dns.rrset.from_text_list(question.name, _TTL, "IN", "A", [str(address) for address in addresses])]
    if question.rdtype in _FORWARDED:
        firewall.require_allowed_name(name, None)
        found = await dns.asyncresolver.resolve(
            question.name, question.rdtype, lifetime=_TIMEOUT, raise_on_no_answer=False
        )
        return [records for records in found.response.answer if records.rdtype in _FORWARDED]
    return []  # including AAAA, since a box has no IPv6 route
