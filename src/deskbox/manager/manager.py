"""The box manager, which creates, finds and deletes boxes, and owns the parts that they share."""

import asyncio
import dataclasses
import functools
import logging
import re
from collections.abc import Awaitable, Iterable, Mapping
from typing import Literal

from ..auth import calls
from ..auth.principal import OWNER, Principal
from ..auth.tokens import Tokens
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.metrics import Gauges, Metrics
from ..base.settings import Settings
from ..base.settings.environment import Startup
from ..base.tasks import BackgroundTasks
from ..box.box import Box, StartHooks
from ..box.config import Defaults
from ..box.egress_config import EgressConfig
from ..box.mounts import remove_writable_mounts_from_path
from ..box.open_runtimes import OpenRuntimes
from ..box.reserve import Reserve
from ..box.runner import BoxRunner
from ..catalog.images import ImageCatalog
from ..catalog.provision import SETUP, Provisioner
from ..catalog.templates import Templates
from ..catalog.volumes import Volumes
from ..projects.histories import Histories
from ..runtimes import Report
from ..runtimes.registry import runtime_class
from ..snapshots import unapplied
from ..snapshots.snapshots import Snapshots
from ..state.clock import Clock
from ..state.database import Store
from ..state.records import BoxRecord
from ..state.spec import DEFAULT_BOX, BoxSpec
from ..state.template import Template
from ..state.vault import Vault
from ..timeline.recorder import Timeline
from . import branch_settings
from .admission import admit, require_shareable
from .capacity import Capacity, Quotas
from .default_box import DefaultBox
from .leases import Leases, resume_if_lapsed
from .registry import BoxRegistry
from .resolver import ResolvedTemplate, SpecResolver
from .warm_pool import WarmPool

Action = Literal["start", "stop", "pause", "resume"]

_BOX_ID = re.compile(r"[0-9a-f]{12}")

log = logging.getLogger("deskbox")


class BoxManager:
    def __init__(self, settings: Settings, clock: Clock | None = None) -> None:
        self.settings = settings
        self.clock = clock or Clock()
        self.tasks = BackgroundTasks()
        self.defaults = Defaults(settings)
        self.metrics = Metrics()
        self.runtimes = OpenRuntimes(settings)
        self.runtime = self.runtimes.get
        self.open_calls = calls.OpenCalls()
        self.start_hooks: StartHooks | None = None
        """Set it before `open`."""
        self._registry = BoxRegistry()

        # What is stored.
        self.store = Store(Home(settings.home).database)
        self.vault = Vault(settings.home / "secrets.json")
        self.tokens = Tokens(settings, self.store)
        self.timeline = Timeline(settings, self.clock, self.metrics, self._registry.ids, self.tokens.name_of)

        # What boxes are made from.
        reserve = Reserve(settings, self.tasks)
        histories = Histories(settings)
        self.templates = Templates(self.store, settings.template)
        self.snapshots = Snapshots(
            self.defaults,
            self.store,
            self.runtimes,
            reserve,
            histories,
            self.tasks,
            self.clock,
            templates=lambda: self.templates.own,
            find_box=self._registry.find,
        )
        self.images = ImageCatalog(
            settings, self.runtimes, reserve, self.tasks, self._records, self.snapshots.all.values
        )
        self.volumes = Volumes(self.store, self.runtimes, self.clock, self._records)

        # What runs a box.
        egress = EgressConfig(settings.home, self.vault, self.tasks)
        runner = BoxRunner(self.runtimes, self.defaults, egress, reserve, histories)
        self._disk_watch = runner.disk_watch
        self._box_factory = functools.partial(
            Box,
            runner=runner,
            store=self.store,
            timeline=self.timeline,
            tasks=self.tasks,
            clock=self.clock,
            before_change=self.snapshots.before_change,
            on_reconfigured=functools.partial(branch_settings.pass_on, self._registry),
            keep_work=functools.partial(unapplied.keep, self.snapshots),
        )
        self._provisioner = Provisioner(self.runtimes, self.images, self.tasks, self._box_factory)

        # What decides which boxes exist.
        self._resolver = resolver = SpecResolver(settings, self.clock, self.templates, self.snapshots)
        self.capacity = Capacity(self._registry, Quotas(settings, self.store), self.defaults, self.tasks)
        self.leases = Leases(Home(settings.home), self.capacity)
        self._warm_pool = WarmPool(runner, resolver, self._provisioner, self.tasks, self.clock, self._new_box)
        self._default_box = DefaultBox(self._registry, resolver, self.defaults, self.store, self._new_box)

        self.templates.on_change = self.images.on_pull = self._warm_pool.on_catalog_change
        self.images.before_removal = self._warm_pool.drain
        self.metrics.registry.register(
            Gauges(settings, self._box_states, lambda: self.capacity.waiting, lambda: self._warm_pool.ready_count)
        )

    async def open(self) -> None:
        """Loads the stored state, takes over the previous server's boxes, and cleans up what a crash left."""
        await self.store.open()
        try:
            await self.tokens.load()
            agent_token, owner_token = self.tokens.standing["agent"], self.tokens.standing["owner"]
            self.startup = Startup(dataclasses.replace(self.settings, auth_token=agent_token, owner_token=owner_token))
            await self.capacity.quotas.load()
            await self.timeline.open()
            await self.templates.load()
            records = await self.store.boxes()
            await self.snapshots.load(records)
            self.images.clear_spool()
            for record in records:  # before a runtime looks for its programs
                remove_writable_mounts_from_path(record)
            runtime = await self.runtime(self.settings.runtime)
            self.defaults.resolve_root(records, runtime.capabilities)
            await _run_all(self._registry.add(self._new_box(record)).recover() for record in records)
            leftovers = [box for box in self._registry if box.record.made_by == SETUP or box.record.is_spare]
            await _run_all(box.delete() for box in leftovers)
            await _run_all(opened.sweep(set(self._registry.ids)) for opened in self.runtimes)
            await self.snapshots.sweep()
            default_box = await self._default_box.reconcile()
            self.timeline.expire_hourly()
            for box in self._registry:
                self.leases.restart(box)
            self.defaults.config(default_box.record, runtime.capabilities)  # refuses settings that cannot be enforced
            self._warm_pool.start()
        except BaseException:
            await self.close()
            raise

    async def begin_shutdown(self, *, keep_running: bool) -> None:
        """Begins the shutdown: no box starts from here on, and the others are stopped unless `keep_running`."""
        self.tasks.begin_shutdown()
        self.capacity.wake_waiters()
        self.timeline.changes.notify()  # otherwise the timeline's followers would hold up the shutdown
        await self._warm_pool.drain()
        if not keep_running:
            await _run_all(box.stop() for box in self._registry)
        await _run_all(box.release() for box in self._registry)

    async def close(self) -> None:
        await self.begin_shutdown(keep_running=True)
        self._disk_watch.close()
        await self.tasks.close()
        await self.runtimes.close()
        await self.timeline.close()
        await self.store.close()

    def get(self, principal: Principal, reference: str | None = None) -> Box:
        """Returns the box with this id or name. With neither, the principal's own box, or else the default box."""
        reference = reference or principal.box_id or DEFAULT_BOX
        box = self._registry.find(reference)
        if box is None or not principal.may_use(box.record):
            if self.list(principal):
                principal.require_all_boxes("reach another")
            # The words are the same whether or not the box exists.
            message = f"There is no box {reference[:80]!r}. List the boxes, or create one."
            if principal.agent_id:
                message += " This token reaches a box of the owner's only after they run `deskbox share BOX`."
            raise DeskboxError("box_not_found", message)
        if call := calls.CURRENT.get():
            call.box = box.record
        return box

    def list(self, principal: Principal, labels: Mapping[str, str] | None = None) -> list[Box]:
        """Returns the boxes that the principal may use and that have all of these labels."""
        required = (labels or {}).items()
        usable = (box for box in self._registry if principal.may_use(box.record))
        return [box for box in usable if required <= box.record.spec.labels.items()]

    async def create(
        self, principal: Principal, spec: BoxSpec, inherited: Template | None = None, *, wait: float = 0
    ) -> Box:
        """Creates and starts a box, queueing up to `wait` seconds for capacity. Forks pass an `inherited` template."""
        record = self._admit(principal, spec, inherited)
        if wait or self.capacity.abandoned:
            await self.capacity.reclaim(principal, record)
            if wait:
                await self.capacity.wait_for(principal, record, wait)
            record = self._admit(principal, spec, inherited)  # the name may be taken by now, or the snapshot deleted
        # There is no await from here until the box is registered, so nobody else can take its name or its slot.
        self.capacity.require(principal, record)
        box = self._registry.add(self._warm_pool.take(record) or self._new_box(record))
        self.leases.note_client(box)
        origin = {"image": record.image, "snapshot": record.snapshot}
        self.timeline.record(box.record, principal, "box", action="create", **origin)
        try:
            with self.metrics.creating(record.runtime):
                await box.create()
        finally:  # the box is completed even if its caller has disconnected
            self.leases.restart(box)
        await self._warm_pool.on_created(box.record)
        return box

    def _admit(self, principal: Principal, spec: BoxSpec, inherited: Template | None) -> BoxRecord:
        """Checks that the principal may have this box, and returns its record."""
        self.tasks.require_open()
        principal.require_all_boxes("create another")
        spec = self._resolver.resolve_snapshot(principal, spec)
        resolved = ResolvedTemplate(None, inherited) if inherited else self._resolver.resolve_template(spec)
        template = resolved.template
        # The other image's shell would be handed the commands, which may hold secrets.
        if template.setup and spec.image not in (None, template.image):
            principal.require_owner("run a template's setup in another image")
        # A fork's mounts were chosen by `forks`, which gives an agent nothing but a copy of what it has already.
        mounts, asked = spec.mounts, spec.model_copy(update={"mounts": []}) if inherited else spec
        spec = admit(principal, asked, self.defaults.settings_for(template), self.defaults.default_limits(template))
        spec = spec.model_copy(update={"mounts": mounts})
        spec = self.defaults.with_checked_mounts(spec, [box.record for box in self._registry] if spec.mounts else [])
        if spec.name:
            self._require_free_name(principal, spec.name)
        record = self._resolver.new_record(spec, principal.role, resolved)
        return dataclasses.replace(record, token_id=principal.token_id)

    def _require_free_name(self, principal: Principal, name: str) -> None:
        if box := self._registry.find(name):
            advice = "Use it, or choose another name." if principal.may_use(box.record) else "Choose another name."
            raise DeskboxError("already_exists", f"There is a box named {name!r}. {advice}")
        # Such a box would get the requests that are meant for a deleted box with that id.
        if principal.role != "owner" and _BOX_ID.fullmatch(name):
            raise DeskboxError("invalid_request", f"The name {name!r} looks like a box's id. Add a prefix to it.")

    async def define_template(self, principal: Principal, name: str, template: Template) -> None:
        """Validates and saves a template. One with a snapshot inherits that snapshot's settings."""
        principal.require_owner("define a template")
        if template.snapshot:
            if template.image or template.setup:
                raise DeskboxError("invalid_request", "A template with a snapshot takes no image and no setup.")
            snapshot = self.snapshots.get(principal, template.snapshot)
            given = template.model_dump(exclude_defaults=True)
            inherited = snapshot.template.model_dump(exclude_defaults=True)
            template = Template.model_validate(inherited | given | {"snapshot": snapshot.id})
        runtime_class(self.settings.runtime).check_options(template.runtime_options)
        await self.templates.put(principal, name, template)

    async def build_template(
        self, principal: Principal, name: str, runtime: str | None, report: Report, *, rebuild: bool
    ) -> str | None:
        """Pulls the template's image and runs its setup, so that its first box need not. Returns the image's id."""
        principal.require_owner("build a template")
        record = self._resolver.owner_record(BoxSpec(template=name, runtime=runtime))
        if snapshot := self.snapshots.all.get(record.snapshot or ""):
            return snapshot.image_id
        return await self._provisioner.image_for(record, report, rebuild=rebuild)

    async def prepare_image(self, spec: BoxSpec, report: Report) -> BoxRecord:
        """Pulls and builds what a box of the owner's needs, with progress. Returns the record that it would have."""
        record = self._resolver.owner_record(spec)
        if not record.snapshot:
            await self._provisioner.image_for(record, report)
        return record

    async def rename(self, box: Box, name: str, spec: BoxSpec, template: Template) -> None:
        """Stops a box of the owner's, and gives it another name and other settings."""

        async def rename() -> None:
            self._require_free_name(OWNER, name)
            if box.instance:
                await box.stop_locked("it was renamed")
            named = spec.model_copy(update={"name": name})
            renamed = dataclasses.replace(box.record, name=name, spec=named, template=template)
            await self.store.save(renamed)
            self._registry.remove(box)
            box.record = renamed
            self._registry.add(box)

        await box.exclusively(rename)

    async def change_state(self, principal: Principal, reference: str | None, action: Action) -> Box:
        box = self.get(principal, reference)
        box.control.require(principal)
        await resume_if_lapsed(principal, box)
        if action in ("pause", "resume"):
            await box.set_paused(action == "pause", by=principal)
        else:
            await (box.start(by=principal) if action == "start" else box.stop(by=principal))
        return box

    async def renew(
        self, principal: Principal, reference: str | None, lifetime: float, *, unless_suspended: bool = False
    ) -> Box:
        """Sets a box's remaining lifetime."""
        box = self.get(principal, reference)
        if box.name == DEFAULT_BOX:
            raise DeskboxError("unsupported", "The default box has no lifetime. Create a box with one.")
        box.control.require(principal)
        if box.record.expires_at is None:
            principal.require_all_boxes("arrange for its box's deletion")
        elif self.clock.now() + lifetime < box.record.expires_at:
            principal.require_all_boxes("shorten its box's lifetime")
        elif box.record.made_by == "owner":
            principal.require_owner("lengthen a lifetime that the owner set")
        await box.renew(lifetime, by=principal, unless_suspended=unless_suspended)
        self.timeline.record(box.record, principal, "box", action="renew", lifetime_seconds=lifetime)
        return box

    async def set_shared(self, principal: Principal, reference: str | None, *, shared: bool) -> Box:
        """Opens a box to every agent token, or closes it and ends their calls to it."""
        box = self.get(principal, reference)
        principal.require_owner("share a box")
        if shared:
            require_shareable(box.name)
        if box.name == DEFAULT_BOX:
            if not shared:
                raise DeskboxError("unsupported", "Every agent token can use the default box. Create another box.")
        elif shared != box.record.spec.shared:
            await box.amend({"shared": shared}, is_safer=not shared)
            self.open_calls.end_unauthorized(box.record)
            self.timeline.record(box.record, principal, "box", action="share" if shared else "unshare")
            await self.tokens.revoke_unauthorized(principal, box.record)
            await box.confirm_saved()
        return box

    def deliver_note(self, call: calls.Call) -> str | None:
        """Returns the note that a person left for this caller when they gave the call's box back, if any."""
        return box.control.deliver_note(call.principal) if (box := self._box_of(call)) else None

    def deliver_announcement(self, call: calls.Call) -> str | None:
        """Returns the news that the call's box was restarted or replaced, unless this caller has had it."""
        return box.announcement.deliver(call.principal) if (box := self._box_of(call)) else None

    def _box_of(self, call: calls.Call) -> Box | None:
        box = call.box and self._registry.find(call.box.id)
        return box if box and call.principal.may_use(box.record) else None

    async def delete(self, principal: Principal, reference: str | None, *, discard: bool | None = None) -> None:
        """Deletes a box. The default box comes back empty, and the folder that it works in is untouched.

        Unapplied work goes to a snapshot, unless whoever made the box says to `discard` it. If `discard` is False, it
        is an error in a box that is meant to last.
        """
        box = self.get(principal, reference)
        principal.require_all_boxes("delete it")
        box.control.require(principal)
        is_own = principal.role == "owner" or box.record.made_by != "owner"
        is_temporary = box.record.spec.lease_seconds or (is_own and principal.role != "owner")
        if discard is False and not (is_temporary or box.record.deleting):
            await unapplied.require_none(box)
        await box.delete(by=principal, keep_work=not (discard and is_own))

    def _box_states(self) -> Iterable[tuple[str, str]]:
        return ((box.record.runtime, box.state) for box in self._registry)

    def _records(self) -> Iterable[BoxRecord]:
        """Returns the records of all boxes that hold on to an image or a volume, setup boxes included."""
        return [*(box.record for box in self._registry), *self._provisioner.records]

    def _new_box(self, record: BoxRecord) -> Box:
        remove_writable_mounts_from_path(record)
        return self._box_factory(
            record, provision=self._provision, on_gone=self._on_box_gone, start_hooks=self.start_hooks
        )

    async def _provision(self, record: BoxRecord) -> str | None:
        prepare_files = self.snapshots.populate if record.snapshot else self._provisioner.image_for
        image_id = record.image_id or await prepare_files(record)
        await self.volumes.register(record)
        return image_id

    def _on_box_gone(self, box: Box) -> None:
        if self._registry.remove(box):
            self.leases.end(box)
            self.tokens.forget_box(box.record.id)
            if box.name == DEFAULT_BOX:
                self.store.save_soon(self._default_box.add_new().record)
            self.capacity.wake_waiters()


async def _run_all(operations: Iterable[Awaitable[None]]) -> None:
    """Runs the operations concurrently and logs their failures, so that one box's trouble does not stop the rest."""
    for outcome in await asyncio.gather(*operations, return_exceptions=True):
        if isinstance(outcome, Exception) and getattr(outcome, "code", None) != "box_not_found":
            log.warning("%s", outcome, exc_info=None if isinstance(outcome, DeskboxError) else outcome)
