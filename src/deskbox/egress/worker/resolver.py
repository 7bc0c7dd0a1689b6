"""Answers a box's DNS queries."""

import contextlib
import ipaddress
import socket

import dns.asyncresolver
import dns.exception
import dns.message
import dns.name
import dns.rcode
import dns.rdata
import dns.rdatatype
import dns.resolver
import dns.reversename
import dns.rrset
from dns.rdtypes.svcbbase import MandatoryParam, ParamKey, SVCBBase

from ..policy import Address
from .firewall import DeniedError, Firewall
from .names import TTL

_TIMEOUT = 5
_ADDRESS_TYPES = (dns.rdatatype.A, dns.rdatatype.AAAA)
_REVERSE_ZONES = (dns.reversename.ipv4_reverse_domain, dns.reversename.ipv6_reverse_domain)


async def answer(firewall: Firewall, wire: bytes, *, datagram: bool) -> bytes | None:
    """Returns the reply to a DNS query, or None if `wire` is not one."""
    try:
        query = dns.message.from_wire(wire)
        response = dns.message.make_response(query, recursion_available=True)
        (question,) = query.question
    except (dns.exception.DNSException, ValueError):
        return None
    name = question.name.to_text(omit_final_dot=True).lower()
    try:
        if question.rdtype in _ADDRESS_TYPES:
            find = _ipv4_addresses if question.rdtype == dns.rdatatype.A else _ipv6_addresses
            if texts := [str(address) for address in await find(firewall, name)]:
                response.answer.append(dns.rrset.from_text_list(question.name, TTL, "IN", question.rdtype, texts))
        elif dns.rdatatype.is_metatype(question.rdtype):  # ANY and zone transfers, which would list private addresses
            response.set_rcode(dns.rcode.NOTIMP)
        else:
            await _forward(firewall, name, question, response)
    except DeniedError:
        response.set_rcode(dns.rcode.NXDOMAIN)
    except socket.gaierror as error:
        if error.errno != socket.EAI_NODATA:  # the name exists, but has no address
            response.set_rcode(dns.rcode.SERVFAIL if error.errno == socket.EAI_AGAIN else dns.rcode.NXDOMAIN)
    except (OSError, dns.exception.DNSException):
        response.set_rcode(dns.rcode.SERVFAIL)
    return response.to_wire(max_size=max(512, query.payload) if datagram else 65535, prefer_truncation=True)


async def _ipv4_addresses(firewall: Firewall, name: str) -> list[Address]:
    addresses = firewall.permitted(await firewall.resolve_for_box(name, None), None, name)
    return [firewall.names.as_ipv4(address) for address in addresses]


async def _ipv6_addresses(firewall: Firewall, name: str) -> list[Address]:
    """Returns none for a host that has IPv4 too, as a box has no IPv6 route. The A query reports any denial."""
    if not firewall.policy.allows_name(name, None):
        return []
    addresses = await firewall.resolve_for_box(name, None)
    return [address for address in addresses if address.version == 6 and not firewall.denial_reason(address, None)]


async def _forward(firewall: Firewall, name: str, question: dns.rrset.RRset, response: dns.message.Message) -> None:
    if not any(map(question.name.is_subdomain, _REVERSE_ZONES)):
        firewall.require_allowed_name(name, None)
    elif not _is_reachable(firewall, question.name):
        # Or it could map the private network. No denial is reported, as programs ask about every address they see.
        response.set_rcode(dns.rcode.NXDOMAIN)
        return
    try:
        found = await dns.asyncresolver.resolve(
            question.name, question.rdtype, lifetime=_TIMEOUT, raise_on_no_answer=False
        )
    except dns.resolver.NXDOMAIN:
        response.set_rcode(dns.rcode.NXDOMAIN)
        return
    for records in found.response.answer:
        if records.rdtype not in _ADDRESS_TYPES:
            usable = [_usable(firewall, record) for record in records]
            response.answer.append(dns.rrset.from_rdata_list(records.name, records.ttl, usable))
    # Programs find a name's zone by the SOA record that comes with an empty answer.
    response.authority += [records for records in found.response.authority if records.rdtype == dns.rdatatype.SOA]


def _is_reachable(firewall: Firewall, name: dns.name.Name) -> bool:
    """Returns whether `name` is the reverse name of an address that the box may connect to."""
    with contextlib.suppress(dns.exception.DNSException, ValueError):
        address = ipaddress.ip_address(dns.reversename.to_address(name))
        # Spelled in the one way, so that the name can carry nothing else out.
        return name == dns.name.from_text(address.reverse_pointer) and not firewall.denial_reason(address, None)
    return False


def _usable(firewall: Firewall, record: dns.rdata.Rdata) -> dns.rdata.Rdata:
    """Removes from an HTTPS or SVCB record what would lead a program into the firewall."""
    if not isinstance(record, SVCBBase):
        return record
    params = dict(record.params)
    if firewall.is_strict() or firewall.policy.secrets:
        params.pop(ParamKey.ECH, None)  # an encrypted hello hides the name that both depend on
    for key in params.keys() & {ParamKey.IPV4HINT, ParamKey.IPV6HINT}:
        if any(firewall.denial_reason(ipaddress.ip_address(text), None) for text in params[key].addresses):
            del params[key]
    mandatory = params.pop(ParamKey.MANDATORY, None)
    if mandatory and (keys := [key for key in mandatory.keys if key in params]):
        params[ParamKey.MANDATORY] = MandatoryParam(keys)  # type: ignore[no-untyped-call]
    return record.replace(params=params)
