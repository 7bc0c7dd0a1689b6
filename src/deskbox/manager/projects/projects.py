"""Opening a project, and trusting its settings."""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import functools
import hashlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path, PurePosixPath

from ...auth import calls
from ...auth.principal import OWNER, Principal
from ...base.errors import DeskboxError
from ...base.phrases import abbreviate
from ...base.settings import OPTIONS
from ...base.workspace import LATEST_LABEL, PROJECT_FILE, REVIEW_SUFFIX, SIDE_BOX_LABELS, is_own_box
from ...box import info
from ...box.box import Box
from ...runtimes import Progress, Report
from ...snapshots.unapplied import with_unapplied_work
from ...state.spec import BoxSpec, Documented, Label
from ...state.template import Template
from ..manager import BoxManager
from . import creation, files, start, trust
from .location import Location, ProjectPlace, locate, owners_boxes
from .settings import ProjectSettings
from .state import ProjectState, States
from .trust import Policy
from .update import Update, is_working, waiting_note

_CAUSED_BY_SETTINGS = ("invalid_request", "unsupported", "image_not_found", "template_not_found", "setup_failed")
_CONFINING_KEYS = {"network", "allow", "host_ports", "hide_paths", "limits"}
_HOLDER = contextvars.ContextVar[object]("holder of a project's lock", default=None)


class OpenProject(ProjectPlace):
    review: bool | None = None
    """Open the box whose changes wait for review. Default: the client's setting. The project's can only turn it on."""
    run_setup: bool = True
    """If false, a new setup and new services wait for a later call."""


class TrustProject(ProjectPlace):
    digest: Label
    """The digest of the settings that the owner was shown."""


class ProjectInfo(Documented):
    box: info.BoxInfo
    folder: str | None
    """The project's folder, or None if it is not safe to share."""
    cwd: str
    """The client's current folder as the box sees it, or else the box's workspace."""
    file: str | None
    """The project's file of settings, if it has one."""
    awaiting_trust: list[str]
    """The keys whose change does not apply until the owner trusts it."""
    notes: list[str]
    """What was done to the box, and what could not be."""


class ProjectRefresh(Documented):
    notes: list[str]
    """What was done to the project's boxes, and what waits for a restart."""


class ProjectTrust(Documented):
    folder: str
    file: str | None
    changes: list[trust.SettingChange]
    """How the file differs from the settings that are in force."""
    left_out: list[str]
    """What a devcontainer.json has that Deskbox does not use."""
    digest: str
    review_modes: list[bool]
    """For each box that the project has, the `review` that opens it. The one that was opened last is last."""


@dataclasses.dataclass
class _Project:
    location: Location
    file: files.SettingsFile
    state: ProjectState
    stored: ProjectState | None

    @property
    def wanted(self) -> ProjectSettings:
        return self.file.settings or self.state.in_force


class Projects:
    def __init__(self, boxes: BoxManager) -> None:
        self._boxes = boxes
        self._locks: dict[Path, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self._holders: dict[Path, object] = {}

    @contextlib.asynccontextmanager
    async def _locked(self, folder: Path) -> AsyncIterator[None]:
        async with self._locks[folder]:
            self._holders[folder] = holder = object()
            before = _HOLDER.set(holder)
            try:
                yield
            finally:
                _HOLDER.reset(before)
                del self._holders[folder]

    @property
    def _states(self) -> States:
        return States(self._boxes.settings.home)

    async def open(self, by: Principal, request: OpenProject, report: Report) -> ProjectInfo:
        """Creates the project's box, or brings it up to date with the settings."""
        by.require_owner("open a project")
        location = locate(self._boxes, request)
        if self._locks[location.folder].locked():
            report(Progress("waiting for another command to prepare the project's box"))
        async with self._locked(location.folder):
            project = await self._read(location)
            notes = self._first_notes(project, request)
            self._save(project)
            try:
                box = await self._box_for(by, project, request, notes, report)
            except DeskboxError as error:
                if project.state.in_force == ProjectSettings() or error.code not in _CAUSED_BY_SETTINGS:
                    raise
                advice = f"If the project's settings cause this, change {PROJECT_FILE} and run `deskbox trust`."
                raise DeskboxError(error.code, f"{error.message}\n{advice}") from None
        return ProjectInfo(
            box=info.describe(box),
            folder=None if location.unsafe_reason else str(location.target),
            cwd=_in_box(box, location.cwd),
            file=project.file.name,
            awaiting_trust=self._policy(project).awaiting(project.state.in_force, project.wanted),
            notes=notes,
        )

    async def refresh(self, by: Principal, place: ProjectPlace) -> ProjectRefresh:
        """Gives the project's boxes the settings that apply at once. It creates, starts and restarts none."""
        by.require_owner("apply a project's settings")
        location, notes = locate(self._boxes, place), []
        # Whoever has the lock is applying them, and `deskbox stop` must not wait for a setup to end.
        if location.unsafe_reason or self._locks[location.folder].locked():
            return ProjectRefresh(notes=[])
        async with self._locked(location.folder):
            project = await self._read(location)
            self._save(project)
            for box in filter(None, (location.find_box(self._boxes, review) for review in (False, True))):
                if (applied := project.state.boxes.get(box.record.id)) is None:
                    continue
                update = self._update(by, project, box, applied, [])
                await update.apply_live()
                if changed := [key for key, value in update.applied if value != getattr(applied, key)]:
                    notes.append(f"Box {box.name} has the project's new {', '.join(changed)}.")
                if box.instance and update.waiting:
                    keys = ", ".join(update.waiting)
                    notes.append(f"Box {box.name} does not have the new {keys} until it starts after `deskbox stop`.")
        return ProjectRefresh(notes=notes)

    async def before_start(self, box: Box) -> None:
        """Reads the file, and gives a project's stopped box the settings that cannot change under the box's lock."""
        if (folder := self._folder_to_follow(box)) is None:
            return
        settings = dataclasses.replace(self._boxes.settings, template=box.record.template_name)
        location = Location(folder, folder, folder, None, settings)
        async with self._locked(folder):
            try:
                project = await self._read(location)
            except DeskboxError:  # a file that is half edited leaves the settings as they are
                state = self._states.load(folder)
                project = _Project(location, files.SettingsFile(), _copy(state) or ProjectState(folder=""), state)
            applied = project.state.boxes.get(box.record.id)
            if applied and box.state == "stopped" and not box.record.is_replaced:
                self._save(project)
                update = self._update(OWNER, project, box, applied, [])
                with calls.unaudited():
                    await update.apply_live()
                    await update.apply_mounts_if_stopped()
        if box.record.is_replaced:
            raise DeskboxError("box_not_found", "The project has just got a new box, so this was not done. Try again.")

    @contextlib.asynccontextmanager
    async def starting(self, box: Box) -> AsyncIterator[None]:
        """Has a project's box start with the settings that waited for that. If it cannot, it stays stopped."""
        folder = self._folder_to_follow(box)
        state = self._states.load(folder) if folder else None
        if not (folder and state and (applied := state.boxes.get(box.record.id))) or applied == state.in_force:
            yield
            return
        old = box.record
        new, now_applied = await start.updated(box, applied, state.in_force)
        await box.update_record(spec=new.spec, template=new.template)
        try:
            yield
        except Exception:
            box.enforce(spec=old.spec, template=old.template)
            raise
        if changed := [key for key, value in now_applied if value != getattr(applied, key)]:
            box.timeline.record(box.record, None, "project", notice=f"applied the project's {', '.join(changed)}")
            # The lock cannot be awaited here, as its holder may wait for the box. That one then finds nothing to do.
            if folder not in self._holders and self._states.load(folder) == state:
                state.boxes[box.record.id] = now_applied
                self._states.save(state)

    def _folder_to_follow(self, box: Box) -> Path | None:
        """Returns the folder of a project's box, unless the caller is itself bringing that project up to date."""
        record = box.record
        if record.made_by != "owner" or record.spec.labels.keys() & SIDE_BOX_LABELS:
            return None
        sources = (Path(mount.source) for mount in record.spec.mounts)
        folder = next((source for source in sources if is_own_box(record.name, source)), None)
        return None if folder in self._holders and self._holders[folder] is _HOLDER.get() else folder

    async def describe(self, by: Principal, place: ProjectPlace) -> ProjectTrust:
        by.require_owner("read a project's settings")
        return self._describe(await self._read(self._locate_shared(place)))

    async def trust(self, by: Principal, request: TrustProject) -> ProjectTrust:
        """Puts the settings in force as they are written, and returns what that changed. `open` applies them."""
        by.require_owner("trust a project's settings")
        location = self._locate_shared(request)
        async with self._locked(location.folder):
            project = await self._read(location)
            result = self._describe(project)
            if result.digest != request.digest:
                message = "The project's settings changed after they were shown. Run `deskbox trust` again."
                raise DeskboxError("file_changed", message)
            if project.wanted.template:
                self._boxes.templates.get(project.wanted.template)
            project.state.trusted = project.state.in_force = project.wanted
            self._save(project)
        if result.changes:
            notice = f"trusted the project's {', '.join(change.key for change in result.changes)}"
            for box in filter(None, (location.find_box(self._boxes, review) for review in (False, True))):
                self._boxes.timeline.record(box.record, by, "project", notice=notice)
        return result

    def _locate_shared(self, place: ProjectPlace) -> Location:
        location = locate(self._boxes, place)
        if reason := location.unsafe_reason:
            message = f"{location.folder} is not a project, as {reason}. Go to the project's folder, or pass --root."
            raise DeskboxError("invalid_request", message)
        return location

    def _describe(self, project: _Project) -> ProjectTrust:
        found = {review: box for review in (False, True) if (box := project.location.find_box(self._boxes, review))}
        return ProjectTrust(
            folder=str(project.location.target),
            file=project.file.name,
            changes=self._policy(project).changes(project.state.in_force, project.wanted),
            left_out=project.file.left_out,
            digest=trust.digest_of(project.wanted),
            review_modes=sorted(found, key=lambda review: LATEST_LABEL in found[review].record.spec.labels),
        )

    async def _read(self, location: Location) -> _Project:
        """Returns the project with the settings that are now in force. It saves nothing."""
        if location.unsafe_reason:
            file, stored = files.SettingsFile(), self._states.load(location.folder)
            return _Project(location, file, _copy(stored) or ProjectState(folder=str(location.folder)), stored)

        specs = [box.record.spec for box in owners_boxes(self._boxes)]

        def read() -> _Project:
            stored = self._states.load(location.folder)
            state = _copy(stored) or ProjectState(folder=str(location.folder))
            project = _Project(location, files.read(location.folder, self._boxes.settings.runtime), state, stored)
            policy = self._policy(project)
            # Starting from what was trusted keeps an earlier tightening within settings that the server got since.
            earlier = [state.in_force] if stored else self._inherited(location.folder, specs)
            state.in_force = functools.reduce(policy.tightened, [*earlier, project.wanted], state.trusted)
            return project

        return await asyncio.to_thread(read)

    def _inherited(self, folder: Path, specs: Sequence[BoxSpec]) -> list[ProjectSettings]:
        """A box could make a subfolder look like a project of its own, so that starts with the outer one's limits."""
        found: list[ProjectSettings] = []
        for parent in folder.parents:
            outer = [state.in_force] if (state := self._states.load(parent)) else []
            outer += (
                ProjectSettings(**spec.model_dump(include=_CONFINING_KEYS))
                for spec in specs
                if spec.mounts and is_own_box(spec.name or "", parent)
            )
            found += (trust.for_subfolder(each, PurePosixPath(folder.relative_to(parent))) for each in outer)
        return found

    def _policy(self, project: _Project, template: Template | None = None) -> Policy:
        if template is None:
            settings, client = project.state.trusted, project.location.settings
            default = None if settings.image else client.template or self._boxes.settings.template
            template = self._boxes.templates.all.get(settings.template or default or "", Template())
        return Policy(self._boxes.defaults, template, str(project.location.folder))

    def _save(self, project: _Project) -> None:
        if project.state != project.stored:
            self._states.save(project.state)
            project.stored = _copy(project.state)

    def _first_notes(self, project: _Project, place: ProjectPlace) -> list[str]:
        location, file = project.location, project.file
        if reason := location.unsafe_reason:
            advice = "Go to a project's folder" if place.search_parents else "To share it, pass --root"
            return [f"{location.folder} is not shared with the box, as {reason}. {advice}."]
        seen = hashlib.sha256(ascii(file).encode()).hexdigest()
        if seen == project.state.seen:
            return []
        project.state.seen, notes = seen, []
        if file.left_out:
            notes.append(f"Of {file.name}, Deskbox does not use: {'; '.join(file.left_out[:30])}.")
        if public := list(trust.public_only_names(project.state.in_force, project.wanted).values()):
            notes.append(f"Until you run `deskbox trust`, {abbreviate(public)} can have only public addresses.")
        return notes

    async def _box_for(
        self, by: Principal, project: _Project, request: OpenProject, notes: list[str], report: Report
    ) -> Box:
        location, state, client = project.location, project.state, project.location.settings
        wanted = ProjectSettings() if location.unsafe_reason else state.in_force
        review = wanted.review or (client.review if request.review is None else request.review)
        is_given = client.containers or OPTIONS["containers"].variable in request.variables
        containers = client.containers if is_given else None
        base, base_notes = creation.base_of(wanted, client, request.variables, self._boxes.templates.all)
        notes += base_notes
        maker = creation.Creation(self._boxes, by, location.folder, base, wanted, state.trusted, containers, report)

        async def update_of(box: Box, applied: ProjectSettings, *, is_new: bool = True) -> Update:
            update = self._update(by, project, box, applied, notes, is_new=is_new)
            await self._succeed(project, box)
            return update

        if box := location.find_box(self._boxes, review):
            update = await update_of(box, state.boxes.get(box.record.id, creation.NOTHING_APPLIED), is_new=False)
        else:
            update = await update_of(*await maker.create(creation.new_spec(location, review)))
        await update.apply_live()
        runs_commands = request.run_setup
        outdated = creation.outdated_keys(box, base, update.applied) if box else []
        if box and outdated:
            if obstacle := await _obstacle_to_replacing(box, outdated):
                notes.append(obstacle)
                runs_commands = False  # they may be written for the other image
            else:
                update = await update_of(*await maker.replace(box, update.applied))
                notes.append(
                    f"The project has a new box, as its {' and '.join(outdated)} changed. The old one's own files are "
                    f"in box {box.name}. Take what you need with `deskbox cp`, and run `deskbox rm {box.name}`."
                )
        elif box:
            update.mark_applied(*creation.BASE_KEYS)
        if not runs_commands:
            update.wanted = wanted.model_copy(update=update.applied.model_dump(include={"setup", "services"}))
        await _mark_latest(update.box, location.find_box(self._boxes, not review))
        await update.apply_rest(containers, report)
        return update.box

    def _update(
        self,
        by: Principal,
        project: _Project,
        box: Box,
        applied: ProjectSettings,
        notes: list[str],
        *,
        is_new: bool = False,
    ) -> Update:
        state = project.state
        wanted = ProjectSettings() if project.location.unsafe_reason else state.in_force

        def save(applied: ProjectSettings) -> None:
            if state.boxes.get(box.record.id) != applied:
                existing = {each.record.id for each in self._boxes.list(by)}
                state.boxes = {key: value for key, value in state.boxes.items() if key in existing}
                state.boxes[box.record.id] = applied
                self._save(project)

        save(applied)
        self._forget_replaced_secrets(project)
        policy, applied = self._policy(project, box.record.template), state.boxes[box.record.id]
        return Update(self._boxes, by, box, policy, applied, wanted, state.trusted, save, notes, is_new)

    def _forget_replaced_secrets(self, project: _Project) -> None:
        """Makes a secret that was deleted and stored again count as new for each of the project's boxes."""
        state, stored = project.state, self._boxes.vault.all
        now = {name: stored[name].placeholder for name in state.in_force.secrets if name in stored}
        replaced = {name for name, old in state.secret_placeholders.items() if now.get(name) != old}
        replaced &= {*state.in_force.secrets}  # one that has left the settings is still to be taken from the boxes
        state.secret_placeholders = now
        for box_id, applied in state.boxes.items():
            kept = [name for name in applied.secrets if name not in replaced]
            state.boxes[box_id] = applied.model_copy(update={"secrets": kept})
        self._save(project)

    async def _succeed(self, project: _Project, box: Box) -> None:
        """Makes the box the project's latest of its kind. It inherits the runs of the one before."""
        kind = "review" if box.name.endswith(REVIEW_SUFFIX) else "live"
        if project.location.unsafe_reason or (previous := project.state.latest_ids.get(kind)) == box.record.id:
            return
        if previous:
            await creation.inherit_runs(box, previous)
            box.announcement.replaced()
        project.state.latest_ids = project.state.latest_ids | {kind: box.record.id}
        self._save(project)


async def _mark_latest(box: Box, other: Box | None) -> None:
    """Of a project's live box and its review box, marks the one that commands mean from now on."""
    if other is None or other is box:
        return
    if LATEST_LABEL in (labels := other.record.spec.labels):
        await other.amend({"labels": {key: value for key, value in labels.items() if key != LATEST_LABEL}})
    if LATEST_LABEL not in (labels := box.record.spec.labels):
        await box.amend({"labels": labels | {LATEST_LABEL: "true"}})


async def _obstacle_to_replacing(box: Box, keys: list[str]) -> str | None:
    if await is_working(box):
        return waiting_note(box, keys)
    if await with_unapplied_work(box, box.record.spec.mounts):
        problem = f"The new {' and '.join(keys)} needs a new box, and changes wait for review in {box.name}."
        return f"{problem} Run `deskbox apply` or `deskbox discard` first."
    return None


def _copy(state: ProjectState | None) -> ProjectState | None:
    return state and state.model_copy(update={"boxes": dict(state.boxes)})


def _in_box(box: Box, cwd: Path) -> str:
    holding = (mount for mount in box.record.spec.mounts if cwd.is_relative_to(mount.source))
    mount = max(holding, key=lambda mount: mount.source, default=None)
    return str(Path(mount.target or mount.source, cwd.relative_to(mount.source))) if mount else box.workspace
