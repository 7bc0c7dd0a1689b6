"""The dashboard's routes."""

from fastapi import APIRouter

from . import overview, pages, sessions

router = APIRouter(tags=["dashboard"])
for part in (pages, sessions, overview):
    router.include_router(part.router)
