"""What the spinner says for each request that can take more than a moment."""

# A request that changes a project waits for its checkpoint, which is slow the first time in a large one.
_PREPARING = "Preparing the box and checkpointing its folders"

_LABELS = {
    "POST /boxes": "Creating the box",
    "DELETE /boxes/*": "Deleting the box",
    "POST /boxes/*/start": "Starting the box",
    "POST /boxes/*/stop": "Stopping the box",
    "POST /boxes/*/pause": "Pausing the box",
    "POST /boxes/*/resume": "Resuming the box",
    "PUT /boxes/*/containers": "Restarting the box",
    "PATCH /boxes/*/mounts": "Changing the mounts",
    "GET /boxes/*/paths": "Looking for protected paths",
    "PATCH /boxes/*/paths": "Restarting the box",
    "POST /boxes/*/shell/stream": _PREPARING,
    "POST /boxes/*/processes": _PREPARING,
    "POST /boxes/*/terminals": _PREPARING,
    "GET /boxes/*/files/stat": "Waiting for the box",
    "GET /boxes/*/files/download": "Waiting for the box",
    "POST /boxes/*/snapshots": "Taking the snapshot",
    "POST /boxes/*/rollback": "Rolling back",
    "POST /boxes/*/fork": "Forking the box",
    "POST /boxes/*/branches": "Preparing the branch's box",
    "POST /boxes/*/branch/finish": "Bringing the work back",
    "POST /boxes/*/runs/begin": _PREPARING,
    "POST /boxes/*/runs/end": "Comparing files",
    "GET /boxes/*/diff": "Comparing files",
    "GET /boxes/*/review": "Comparing files",
    "POST /boxes/*/review/apply": "Applying the changes",
    "POST /boxes/*/review/discard": "Discarding the changes",
    "GET /boxes/*/checkpoints": "Checkpointing the project",
    "POST /boxes/*/undo": "Undoing",
    "POST /boxes/*/browser/start": "Starting the browser",
    "DELETE /snapshots/*": "Deleting the snapshot",
    "GET /snapshots/*/export": "Packing the snapshot",
    "POST /snapshots/*": "Importing the snapshot",
    "DELETE /images": "Deleting the image",
    "POST /images/*": "Updating the images",
    "PUT /templates/*": "Storing the template",
    "DELETE /templates/*": "Deleting the template",
    "DELETE /volumes/*": "Deleting the volume",
    "POST /web-apps/*/examine": "Examining the web app",
    "POST /whatsapp/*": "Waiting for WhatsApp",
}


def label_of(method: str, path: str) -> str | None:
    """Returns the label of a request, or None for one that is quick or that waits on purpose."""
    segments = path.split("/")[2:]
    segments[1:2] = ["*"] * (len(segments) > 1)
    return _LABELS.get(f"{method} /{'/'.join(segments)}")
