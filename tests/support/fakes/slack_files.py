"""Slack's files, both ways."""

import json
from contextlib import suppress

from aiohttp import web

from tests.support.fakes.slack_api import SlackError
from tests.support.fakes.slack_limits import message_error

SIGN_IN_PAGE = "<!DOCTYPE html><title>Slack</title><h1>Sign in to your workspace</h1>"


class Files:
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.files = {}
        self.files_need_sign_in = False
        self.bytes_served = 0
        self.upload_status = 200
        self._completed = set()

    def file(self, name, content, mimetype="text/plain", stub=False, **info):
        """For a message's `files`. `content` is bytes, or chunks of them. Other organisations send a stub."""
        key = f"F{len(self.files)}"
        described = {"id": key, "name": name, "mimetype": mimetype, "url_private_download": f"{self.url}/files/{key}"}
        described |= {"size": len(content) if isinstance(content, bytes) else 1} | info
        self.files[key] = described, content
        return {"id": key, "file_access": "check_file_info"} if stub else described

    def shared(self):
        """The bot's files, each as its name, its content and its thread."""
        return [(f["name"], self.files[f["id"]][1], p.thread) for p in self.posts() for f in p.extra.get("files", ())]

    def _files_info(self, arguments):
        if arguments["file"] not in self.files:
            raise SlackError("file_not_found")
        return {"file": self.files[arguments["file"]][0]}

    async def _download(self, request):
        if self.files_need_sign_in or request.headers.get("Authorization") != f"Bearer {self.bot_token}":
            return web.Response(text=SIGN_IN_PAGE, content_type="text/html")
        described, content = self.files[request.match_info["id"]]
        if "moved_to" in described:
            raise web.HTTPFound(described["moved_to"])
        response = web.StreamResponse(headers={"Content-Type": described["mimetype"]})
        await response.prepare(request)
        with suppress(ConnectionError):
            for chunk in [content] if isinstance(content, bytes) else content:
                await response.write(chunk)
                self.bytes_served += len(chunk)
        return response

    def _files_getUploadURLExternal(self, arguments):
        if not int(arguments["length"]):
            raise SlackError("missing_argument")
        key = self.file(arguments["filename"], b"", size=int(arguments["length"]))["id"]
        return {"file_id": key, "upload_url": f"{self.url}/upload/{key}"}

    async def _upload(self, request):
        key, content = request.match_info["id"], await request.read()
        if len(content) != self.files[key][0]["size"]:
            self.violations.append("an upload has another length than was announced")
        self.files[key] = self.files[key][0], content
        return web.Response(status=self.upload_status)

    def _files_completeUploadExternal(self, arguments):
        if arguments["channel_id"] == "CFOREIGN":
            raise SlackError("not_in_channel")
        files = [self.files[each["id"]][0] for each in json.loads(arguments["files"])]
        fields = {"blocks": json.loads(arguments.get("blocks", "[]"))}
        if fields["blocks"] and (error := message_error("", fields)):
            self.violations.append(error)
        if self._completed & (keys := {each["id"] for each in files}):
            self.violations.append("an upload was completed twice")
        self._completed |= keys
        self._post(arguments["channel_id"], arguments.get("thread_ts"), fields, files=files, subtype="file_share")
        return {"files": [{"id": each["id"]} for each in files]}

    def _files_delete(self, arguments):
        self.messages = [
            m for m in self.messages if arguments["file"] not in (f["id"] for f in m.extra.get("files", ()))
        ]
        return {}
