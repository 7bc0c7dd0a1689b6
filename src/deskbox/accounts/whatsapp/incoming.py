"""Turning neonize's events into history. Every field in them was filled in by a stranger's program."""

from operator import attrgetter
from typing import Any

from . import jids
from .recorder import DELETED, Entry, Recorder

_WRAPPERS = (
    "deviceSentMessage",
    "ephemeralMessage",
    "editedMessage",
    "documentWithCaptionMessage",
    "lottieStickerMessage",
    "viewOnceMessage",
    "viewOnceMessageV2",
    "viewOnceMessageV2Extension",
    "groupMentionedMessage",
    "associatedChildMessage",
    "spoilerMessage",
    "botForwardedMessage",
    "pollCreationMessageV4",
)
_MAX_WRAPPER_DEPTH = 8
# For each kind of message: the word that stands for it, and the fields that hold its text.
_KINDS = {
    "extendedTextMessage": ("", "text"),
    "imageMessage": ("[image]", "caption"),
    "videoMessage": ("[video]", "caption"),
    "ptvMessage": ("[video]", "caption"),
    "audioMessage": ("[audio]",),
    "stickerMessage": ("[sticker]",),
    "documentMessage": ("[document]", "fileName", "caption"),
    "contactMessage": ("[contact]", "displayName"),
    "contactsArrayMessage": ("[contacts]", "displayName"),
    "locationMessage": ("[location]", "name", "address", "degreesLatitude", "degreesLongitude"),
    "liveLocationMessage": ("[location]", "caption", "degreesLatitude", "degreesLongitude"),
    "groupInviteMessage": ("[invitation]", "groupName", "caption"),
    "eventMessage": ("[event]", "name", "description"),
    **{f"pollCreationMessage{version}": ("[poll]", "name") for version in ("", "V2", "V3", "V5", "V6")},
    "buttonsMessage": ("", "contentText"),
    "buttonsResponseMessage": ("", "selectedDisplayText"),
    "templateButtonReplyMessage": ("", "selectedDisplayText"),
    "listMessage": ("", "title", "description"),
    "listResponseMessage": ("", "title"),
    "templateMessage": ("", "hydratedTemplate.hydratedContentText"),
    "interactiveMessage": ("", "body.text"),
}
_BY_AN_ADMIN = "8"


def jid_of(jid: Any) -> str | None:
    return jids.parse(f"{jid.User}@{jid.Server}")


def text(value: object) -> str:
    """Returns a field as text. Protobuf gives bytes for a string that is not UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def seconds(timestamp: int) -> int:
    """Returns a timestamp in seconds. neonize gives some in milliseconds."""
    return timestamp // 1000 if timestamp > 10**11 else timestamp


def record_message(recorder: Recorder, event: Any) -> None:
    info, source = event.Info, event.Info.MessageSource
    chat, author = jid_of(source.Chat), jid_of(source.Sender)
    if source.Chat.Server == "broadcast" and source.Chat.User != "status" and not source.IsFromMe:
        chat = author  # as on the phone
    if not (chat and author):
        return
    recorder.link(author, jid_of(source.SenderAlt))
    if source.IsFromMe:
        recorder.link(chat, jid_of(source.RecipientAlt))
    else:
        recorder.push_name(author, text(info.Pushname))
    envelope = Entry(chat, jids.ME if source.IsFromMe else author, text(info.ID), seconds(info.Timestamp), "")
    entry = _filled(envelope, event.Message, by_an_admin=info.Edit == _BY_AN_ADMIN and chat.endswith(jids.GROUP))
    if entry and recorder.add([entry]) and not entry.revision:
        recorder.mark(chat, unread=not source.IsFromMe)


def record_history(recorder: Recorder, event: Any) -> None:
    data, entries = event.Data, list[Entry | None]()
    for pair in (*data.phoneNumberToLidMappings, *data.inlineContacts):
        recorder.link(_parse(pair.lidJID), _parse(pair.pnJID))
    for conversation in data.conversations:
        if not (chat := _parse(conversation.ID)):
            continue
        recorder.link(chat, _parse(conversation.pnJID))
        recorder.link(chat, _parse(conversation.lidJID))
        if not chat.endswith(jids.GROUP):
            recorder.push_name(chat, text(conversation.name))  # nothing says that the owner chose it
        elif conversation.name:
            recorder.name_group(chat, text(conversation.name))
        if conversation.HasField("unreadCount"):
            recorder.mark(chat, unread=bool(conversation.unreadCount or conversation.markedAsUnread))
        # They come newest first.
        entries += [_synced(recorder, chat, each.message) for each in reversed(conversation.messages)]
    for pushed in data.pushnames:
        if (jid := _parse(pushed.ID)) and pushed.pushname != "-":
            recorder.push_name(jid, text(pushed.pushname))
    recorder.add(filter(None, entries))


def record_receipt(recorder: Recorder, event: Any) -> None:
    """Marks a chat read when the owner has read it on another device."""
    source = event.MessageSource
    if source.IsFromMe and event.Type in (event.READ, event.READ_SELF) and (chat := jid_of(source.Chat)):
        recorder.mark(chat, unread=False)


def record_group(recorder: Recorder, jid: Any, name: Any) -> None:
    if name.Name and (group := jid_of(jid)) and group.endswith(jids.GROUP):
        recorder.name_group(group, text(name.Name))


def text_of(message: Any) -> str:
    """Returns a message's text, which is empty for what is not shown as a message, such as a reaction or a key."""
    for kind, (word, *paths) in _KINDS.items():
        if message.HasField(kind):
            parts = (attrgetter(f"{kind}.{path}")(message) for path in paths)
            return " ".join(text(part) for part in (word, *parts) if part)
    return text(message.conversation)


def _synced(recorder: Recorder, chat: str, item: Any) -> Entry | None:
    author = _parse(item.participant or item.key.participant) if chat.endswith(jids.GROUP) else chat
    sender = jids.ME if item.key.fromMe else author
    if sender is None or (item.key.fromMe and item.HasField("status") and item.status == item.ERROR):
        return None
    if sender:
        recorder.push_name(sender, text(item.pushName))
    envelope = Entry(chat, sender, text(item.key.ID), seconds(item.messageTimestamp), "")
    if item.messageStubType == item.REVOKE:
        return _deleted(envelope, sender, envelope.id)
    return _filled(envelope, item.message, by_an_admin=False)


def _filled(envelope: Entry, message: Any, *, by_an_admin: bool) -> Entry | None:
    message = _unwrapped(message)
    message_id, revision = envelope.id, 0
    if message.HasField("protocolMessage"):
        change = message.protocolMessage
        message_id = text(change.key.ID)
        if change.type == change.REVOKE and message_id:
            author = _parse(change.key.participant) if by_an_admin else None
            return _deleted(envelope, author or envelope.sender, message_id)
        if change.type != change.MESSAGE_EDIT:
            return None
        message = _unwrapped(change.editedMessage)
        revision = min(max(change.timestampMS or envelope.seconds * 1000, 1), DELETED - 1)
    if not (message_id and (words := text_of(message))):
        return None
    return Entry(envelope.chat, envelope.sender, message_id, envelope.seconds, words, revision)


def _deleted(envelope: Entry, author: str, message_id: str) -> Entry:
    return Entry(envelope.chat, author, message_id, envelope.seconds, "[deleted]", DELETED)


def _unwrapped(message: Any) -> Any:
    for _ in range(_MAX_WRAPPER_DEPTH):
        if (wrapper := next(filter(message.HasField, _WRAPPERS), None)) is None:
            break
        message = getattr(message, wrapper).message
    return message


def _parse(value: object) -> str | None:
    return jids.parse(text(value))
