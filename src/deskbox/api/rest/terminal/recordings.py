"""Routes for terminal recordings."""

import asyncio

from fastapi import APIRouter, Request
from starlette.responses import Response, StreamingResponse

from ....abilities.terminal.emulator.asciicast import join_parts
from ....abilities.terminal.recordings import Recording, Recordings
from ...routing.context import Body, boxes_of, principal_of
from ...routing.file_bodies import download_headers

_ASCIICAST = "application/x-asciicast"

router = APIRouter(prefix="/v1/recordings", tags=["recordings"])


class RecordingList(Body):
    recordings: list[Recording]


def _recordings(request: Request) -> Recordings:
    boxes, principal = boxes_of(request), principal_of(request)
    return Recordings(boxes.settings, principal, {box.record.id for box in boxes.list(principal)})


@router.get("")
async def list_recordings(request: Request) -> RecordingList:
    """List the recordings, oldest first. Only the owner sees those of deleted boxes."""
    return RecordingList(recordings=await _recordings(request).list_all())


@router.get("/{recording_id}", response_class=Response, responses={200: {"content": {_ASCIICAST: {}}}})
async def download(request: Request, recording_id: str) -> Response:
    """Download a recording in asciicast v2 format."""
    folder = _recordings(request).folder_of(recording_id)
    return StreamingResponse(
        join_parts(folder), media_type=_ASCIICAST, headers=download_headers(f"{recording_id}.cast")
    )


@router.delete("/{recording_id}", status_code=204)
async def delete(request: Request, recording_id: str) -> None:
    """Delete a recording. Owner only."""
    await asyncio.to_thread(_recordings(request).delete, recording_id)
