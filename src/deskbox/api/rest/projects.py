"""Routes for projects: a folder of the owner's with its settings and its lasting box."""

import functools
from typing import cast

from fastapi import APIRouter, Request, Response

from ...manager.projects.location import ProjectPlace
from ...manager.projects.projects import OpenProject, ProjectInfo, ProjectRefresh, Projects, ProjectTrust, TrustProject
from ..routing.context import principal_of
from ..routing.streaming import with_progress

router = APIRouter(prefix="/v1/projects", tags=["projects"])


def _projects_of(request: Request) -> Projects:
    return cast(Projects, request.app.state.projects)


@router.post("", response_model=ProjectInfo)
async def open_project(request: Request, body: OpenProject) -> Response:
    """Create the box of the project that holds a folder, or update it to the project's settings. Owner only."""
    return await with_progress(request, functools.partial(_projects_of(request).open, principal_of(request), body))


@router.post("/refresh")
async def refresh_project(request: Request, body: ProjectPlace) -> ProjectRefresh:
    """Give a project's boxes the settings that apply at once, without starting or restarting any. Owner only."""
    return await _projects_of(request).refresh(principal_of(request), body)


@router.post("/changes")
async def list_project_changes(request: Request, body: ProjectPlace) -> ProjectTrust:
    """List the changes to a project's settings that wait for trust. Owner only."""
    return await _projects_of(request).describe(principal_of(request), body)


@router.post("/trust")
async def trust_project(request: Request, body: TrustProject) -> ProjectTrust:
    """Trust a project's settings as they were listed. They reach its box when that is next opened. Owner only."""
    return await _projects_of(request).trust(principal_of(request), body)
