"""The error that every API returns, and its stable codes."""

STATUS_OF_CODE = {
    "invalid_request": 400,
    "is_directory": 400,
    "not_directory": 400,
    "unsupported": 400,
    "invalid_settings": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "outside_workspace": 403,
    "permission_denied": 403,
    "send_refused": 403,
    "not_found": 404,
    "chat_not_found": 404,
    "context_not_found": 404,
    "box_not_found": 404,
    "process_not_found": 404,
    "terminal_not_found": 404,
    "image_not_found": 404,
    "template_not_found": 404,
    "element_not_found": 404,
    "snapshot_not_found": 404,
    "tab_not_found": 404,
    "user_not_found": 404,
    "window_not_found": 404,
    "already_exists": 409,
    "ambiguous_recipient": 409,
    "awaiting_approval": 409,
    "already_running": 409,
    "box_paused": 409,
    "box_stopped": 409,
    "dialog_open": 409,
    "edit_failed": 409,
    "file_changed": 409,
    "in_use": 409,
    "mount_replaced": 409,
    "stdin_closed": 409,
    "terminal_ended": 409,
    "person_in_control": 409,
    "box_lost": 410,
    "too_large": 413,
    "too_many_boxes": 429,
    "quota_exceeded": 429,
    "too_many_connections": 429,
    "too_many_contexts": 429,
    "too_many_commands": 429,
    "too_many_terminals": 429,
    "cannot_run": 500,
    "file_error": 500,
    "not_empty": 500,
    "setup_failed": 500,
    "internal": 500,
    "missing_program": 501,
    "browser_failed": 502,
    "desktop_failed": 502,
    "script_failed": 502,
    "service_failed": 502,
    "guest_failed": 502,
    "model_failed": 502,
    "not_listening": 502,
    "outcome_unknown": 502,
    "page_changed": 502,
    "pull_failed": 502,
    "send_failed": 502,
    "android_failed": 502,
    "account_unavailable": 503,
    "signed_out": 503,
    "box_exhausted": 503,
    "runtime_unavailable": 503,
    "server_unavailable": 503,
    "unschedulable": 503,
    "timeout": 504,
    "disk_full": 507,
    "not_saved": 507,
}


class DeskboxError(Exception):
    """Something Deskbox could not do. `code` is stable and made for programs; the text says what to do next.

    A command that fails is a result, not an error.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def status(self) -> int:
        return STATUS_OF_CODE.get(self.code, 500)


def install_hint(extra: str) -> str:
    """Returns the sentence that says how to install an optional extra. Deskbox is on no package index."""
    return (
        f"Install the {extra} extra from your clone of Deskbox: run `make install EXTRAS=server,{extra}` there, "
        f"or `pip install '/path/to/clone[{extra}]'` in an environment of your own."
    )
