"""Python runs this as nanobot starts. nanobot has no setting for Slack's address."""

import os

from slack_sdk.web.async_base_client import AsyncBaseClient

_init = AsyncBaseClient.__init__


def _at_our_slack(self, *arguments, **options):
    _init(self, *arguments, **options)
    self.base_url = os.environ["SLACK_API_URL"]


AsyncBaseClient.__init__ = _at_our_slack
