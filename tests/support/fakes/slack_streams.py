"""Slack's native streams."""

import re

from tests.support.fakes.slack_api import SlackError
from tests.support.fakes.slack_limits import message_error

MAX_BYTES = 10_600


class Streams:
    def close_streams(self):
        """As Slack does after five minutes."""
        for post in self.posts():
            post.streaming = False

    def _chat_startStream(self, arguments):
        if not arguments["channel"].startswith("D"):
            for name in ("recipient_user_id", "recipient_team_id"):
                if not arguments.get(name):
                    self.violations.append(f"missing_{name}")
        if not arguments.get("thread_ts") or arguments.keys() & {"metadata", "unfurl_links", "markdown_text"}:
            self.violations.append(f"a stream was started wrongly: {arguments}")
        if arguments["channel"] == "CFOREIGN":
            raise SlackError("not_in_channel")
        message = self._post(arguments["channel"], arguments["thread_ts"], {"blocks": []})
        message.streaming = True
        self._append(message, arguments["chunks"])
        return {"channel": message.channel, "ts": message.ts}

    def _chat_appendStream(self, arguments):
        if "markdown_text" in arguments:
            self.violations.append("streaming_mode_mismatch")
        self._append(self._streaming(arguments), arguments["chunks"])
        return {}

    def _chat_stopStream(self, arguments):
        message = self._streaming(arguments)
        message.streaming = False
        if message.thread in self.statuses:
            self.statuses[message.thread].append(arguments.get("session_status", "active"))
        return {}

    def _streaming(self, arguments):
        if not (message := self._own(arguments)).streaming:
            raise SlackError("message_not_in_streaming_state")
        return message

    def _append(self, message, chunks):
        added = "".join(chunk["text"] for chunk in chunks if chunk["type"] == "markdown_text")
        if len((message.text + added).encode()) > MAX_BYTES:
            raise SlackError("msg_too_long")
        message.earlier.append(message.text)
        for chunk in chunks:
            match chunk:
                case {"type": "markdown_text", "text": str(text)} if text:
                    message.fields["blocks"].append({"type": "markdown", "text": text})
                case {"type": "blocks", "blocks": blocks} if not message_error("", {"blocks": blocks}):
                    message.fields["blocks"] += blocks
                case {"type": "task_update", "status": "pending" | "in_progress" | "complete" | "error" as status} if (
                    0 < len(chunk["title"]) <= 256
                ):
                    message.tasks[chunk["id"]] = (chunk["title"], status)
                case _:
                    self.violations.append(f"invalid_chunks: {chunk}")
        if re.search(r"<!(channel|here|everyone|subteam)", message.text):
            self.violations.append(f"a stream may ping: {message.text}")
