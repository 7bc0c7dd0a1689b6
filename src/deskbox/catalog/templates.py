"""A server's templates: the built-in ones, and the owner's, which can override them."""

from collections.abc import Callable

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..state.database import Store
from ..state.template import BUILT_IN, Template, checked_name


class Templates:
    def __init__(self, store: Store, default: str | None) -> None:
        self._default = default
        self._store = store
        self.own: dict[str, Template] = {}
        self.on_change: Callable[[], None] = lambda: None

    async def load(self) -> None:
        rows = await self._store.execute("SELECT name, template FROM templates ORDER BY name")
        self.own = {row["name"]: Template.model_validate_json(row["template"]) for row in rows}

    @property
    def all(self) -> dict[str, Template]:
        return BUILT_IN | self.own

    def get(self, name: str) -> Template:
        if name not in self.all:
            message = f"There is no template {name[:80]!r}. Choose from: {', '.join(self.all)}."
            raise DeskboxError("template_not_found", message)
        return self.all[name]

    async def put(self, principal: Principal, name: str, template: Template) -> None:
        """Saves a template. Existing boxes keep the version that they were created from."""
        principal.require_owner("define a template")
        values = [checked_name(name), template.model_dump_json(exclude_defaults=True)]
        await self._store.execute("INSERT OR REPLACE INTO templates VALUES (?, ?)", values)
        self.own[name] = template
        self.on_change()

    async def delete(self, principal: Principal, name: str) -> None:
        principal.require_owner("delete a template")
        self.get(name)
        if name not in self.own:
            raise DeskboxError("invalid_request", f"{name} is built in. Define one of that name to replace it.")
        if name == self._default and name not in BUILT_IN:
            message = f"{name} is the server's DESKBOX_TEMPLATE. Start the server without that first."
            raise DeskboxError("in_use", message)
        await self._store.execute("DELETE FROM templates WHERE name = ?", [name], urgent=True)
        self.own.pop(name, None)
        self.on_change()
