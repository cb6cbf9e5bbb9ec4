"""Converts an outbox entry to the messages that a channel is asked to show. A long post has several parts."""

from collections.abc import Sequence
from dataclasses import replace

from channels.base import ChannelPostKind, FileUpload, Post, ProgressLine
from storage.files.blobs import BlobStore
from storage.records import OutboxEntry, PostKind

_KINDS: dict[PostKind, ChannelPostKind] = {
    PostKind.REPLY: "reply",
    PostKind.PROMPT: "prompt",
    PostKind.QUESTION: "question",
    PostKind.NOTICE: "notice",
}


def to_channel_posts(post: OutboxEntry, texts: Sequence[str], blobs: BlobStore) -> list[Post]:
    """Make one message for each of the texts. The footer, the buttons and the file go with the last message."""
    content = post.content
    file = content.file
    leading_part = Post(
        marker=post.marker,
        place=post.thread.place,
        thread=post.thread.root,
        kind=_KINDS[post.kind],
        text="",
        footer="Continued below.",
        private_to=post.private_to,
        handle=post.handle,
        created_at=post.created_at,
        names=tuple((person.name, person.id) for person in content.names),
        requester=post.requester,
    )
    last_part = replace(
        leading_part,
        text=texts[-1],
        footer=content.footer,
        prompt_id=content.prompt_id,
        grantable=content.grantable,
        options=content.options,
        draft=post.draft,
        progress=tuple(ProgressLine(step.key, step.label, step.state) for step in content.progress),
        notify=content.notify,
        file=FileUpload(file.name, file.media_type, blobs.path(file.blob)) if file else None,
    )
    return [*(replace(leading_part, text=text) for text in texts[:-1]), last_part]
