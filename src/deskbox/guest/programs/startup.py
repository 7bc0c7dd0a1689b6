"""Importing the modules that every guest needs from one file of the kit, which is quicker than finding each."""

import marshal
import sys
from _frozen_importlib import ModuleSpec  # importlib.machinery would load more than this saves

_KIT_MODULES = sys.path[0]


class Bundle:
    """A finder and loader, for the length of a block. The kit's build makes its file."""

    def __enter__(self) -> None:
        with open(f"{_KIT_MODULES}/startup.marshal", "rb", buffering=0) as file:
            self._modules: dict[str, tuple[bool, bytes]] = marshal.loads(file.read())
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        self._modules.clear()

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        if self._modules[name][0]:  # a package, whose other modules are imported from their files
            spec.submodule_search_locations = [f"{_KIT_MODULES}/{name.replace('.', '/')}"]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(marshal.loads(self._modules.pop(vars(module)["__name__"])[1]), vars(module))
