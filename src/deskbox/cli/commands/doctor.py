"""`doctor`: checking this machine, or a web app's page markers."""

import dataclasses
from argparse import Namespace

from ...client.rest import quote_segment
from .. import output
from ..arguments import CommandSet, argument
from ..connection import client_of

_FINDING_LABELS = {"ok": "ok  ", "warning": "warn", "failed": "FAIL"}
_MARKER_LABELS = {"matches": "ok  ", "unchecked": "  ? ", "missing": "FAIL", "invalid": "FAIL"}

commands = CommandSet()


@commands.command(
    "doctor",
    argument("app", nargs="?", help="Instead, check the page markers of outlook, whatsapp or google-messages."),
)
def doctor(args: Namespace) -> int:
    is_healthy = _check_web_app(args) if args.app else _check_host(args)
    return 0 if is_healthy else 1


def _check_host(args: Namespace) -> bool:
    from ..diagnostics import diagnose

    with output.working("Trying a box on this machine"):
        findings = diagnose(args.home)
    if args.json:
        output.print_json({"findings": [dataclasses.asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            print(f"{_FINDING_LABELS[finding.status]}  {finding.subject}: {finding.detail}")
            if finding.fix:
                print(f"      {finding.fix}")
    return all(finding.status != "failed" for finding in findings)


def _check_web_app(args: Namespace) -> bool:
    report = client_of(args).call("POST", f"/v1/web-apps/{quote_segment(args.app)}/examine")
    markers = report["markers"]
    is_healthy = not report["problem"] and {"missing", "invalid"}.isdisjoint(markers.values())
    if args.json:
        output.print_json(report)
        return is_healthy
    output.print_table(
        [[_MARKER_LABELS[state], name, state, report["selectors"].get(name, "")] for name, state in markers.items()]
    )
    if report["problem"]:
        print(f"\nThe check stopped early. {output.printable(report['problem'])}")
    if not is_healthy:
        print(f"\nGive a marker another selector under [markers] in {report['override_file']}.")
    return is_healthy
