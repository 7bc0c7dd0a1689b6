"""Routes for templates."""

from fastapi import APIRouter, Request, Response

from ...runtimes import Report
from ...state.template import Template
from ..routing.context import Body, boxes_of, principal_of
from ..routing.streaming import with_progress

router = APIRouter(prefix="/v1/templates", tags=["templates"])


class TemplateInfo(Body):
    name: str
    description: str
    image: str | None
    built_in: bool
    template: Template | None
    """The whole definition. Only the owner gets it, since its environment variables and commands may hold secrets."""


class TemplateList(Body):
    templates: list[TemplateInfo]


class TemplateBuild(Body):
    image_id: str | None


def _describe(request: Request, name: str) -> TemplateInfo:
    principal_of(request).require_all_boxes("look at templates")
    templates = boxes_of(request).templates
    template = templates.get(name)
    return TemplateInfo(
        name=name,
        description=template.description,
        image=template.image,
        built_in=name not in templates.own,
        template=template if principal_of(request).role == "owner" else None,
    )


@router.get("")
async def list_templates(request: Request) -> TemplateList:
    """List the built-in templates and the owner's."""
    return TemplateList(templates=[_describe(request, name) for name in boxes_of(request).templates.all])


@router.get("/{name}")
async def show_template(request: Request, name: str) -> TemplateInfo:
    """Get a template."""
    return _describe(request, name)


@router.put("/{name}")
async def define_template(request: Request, name: str, template: Template) -> TemplateInfo:
    """Define or replace a template. Owner only."""
    await boxes_of(request).define_template(principal_of(request), name, template)
    return _describe(request, name)


@router.delete("/{name}", status_code=204)
async def delete_template(request: Request, name: str) -> None:
    """Delete a template. Its boxes are kept. Owner only."""
    await boxes_of(request).templates.delete(principal_of(request), name)


@router.post("/{name}/build", response_model=TemplateBuild)
async def build_template(request: Request, name: str, again: bool = False, runtime: str | None = None) -> Response:
    """Pull a template's image and run its setup now. With `again`, rebuild it. Owner only."""

    async def build(report: Report) -> TemplateBuild:
        image_id = await boxes_of(request).build_template(principal_of(request), name, runtime, report, rebuild=again)
        return TemplateBuild(image_id=image_id)

    return await with_progress(request, build)
