"""Each shape of a Slack message as the reader gives it. The SDK's own models build the blocks where it has them."""

import inspect

import pytest
from hypothesis import given
from hypothesis import strategies as st
from slack_sdk.models import blocks as sdk

from channels.base import Post
from channels.slack import blocks, mrkdwn
from channels.slack.content import BlockKitReader

URL = "https://example.org/a?b=1&c=2"
Parts = sdk.RichTextElementParts


def read(*blocks, summary=""):
    wire = [each if isinstance(each, dict) else each.to_dict() for each in blocks]
    return mrkdwn.to_markdown(BlockKitReader().read_body(summary, wire), "UBOT")


def rich(*runs, kind="rich_text_section", **more):
    elements = [{"type": "text", "text": each} if isinstance(each, str) else each for each in runs]
    elements = [each if isinstance(each, dict) else each.to_dict() for each in elements]
    return {"type": "rich_text", "elements": [{"type": kind, "elements": elements, **more}]}


def plain(words):
    return {"type": "plain_text", "text": words}


def raw(words):
    return {"type": "raw_text", "text": words}


BUTTON = sdk.ButtonElement(text="Open", url=URL, action_id="a", value="secret")
OPTION = sdk.Option(text="Red", value="secret", description="warm")
CARD = sdk.CardBlock(title=plain("T"), subtitle=plain("S"), body=plain("B"), actions=[BUTTON])
TASK = sdk.TaskCardBlock(
    task_id="secret", title="T", status="error", output=rich("O"), sources=[sdk.UrlSourceElement(url=URL, text="S")]
)
CHART = {"type": "bar", "series": [{"name": "Sales", "data": [{"label": "Q1", "value": 0}]}]}
BLOCKS = {
    "header": (sdk.HeaderBlock(text="H"), "H"),
    "divider": (sdk.DividerBlock(), ""),
    "section": (sdk.SectionBlock(text="T", fields=["F"], accessory=BUTTON), f"T\nF\n[button: Open] ({URL})"),
    "markdown": (sdk.MarkdownBlock(text="`List<int>` a < b > c"), "`List<int>` a < b > c"),
    "image": (sdk.ImageBlock(image_url=URL, alt_text="A", title="T"), f"[image: T, A] ({URL})"),
    "context": (
        sdk.ContextBlock(elements=[plain("C"), sdk.ImageElement(image_url=URL, alt_text="A")]),
        f"C\n[image: A] ({URL})",
    ),
    "actions": (
        sdk.ActionsBlock(
            elements=[sdk.OverflowMenuElement(options=[sdk.Option(text="Logs", value="secret", url=URL)])]
        ),
        f"[option: Logs] ({URL})",
    ),
    "context_actions": (
        sdk.ContextActionsBlock(elements=[sdk.IconButtonElement(icon="trash", text="Delete")]),
        "[button: Delete]",
    ),
    "input": (
        sdk.InputBlock(label="L", element=sdk.RadioButtonsElement(options=[OPTION], initial_option=OPTION)),
        "L\n[option: Red, warm]\nchosen: [option: Red, warm]",
    ),
    "file": (sdk.FileBlock(external_id="secret"), "[not readable: a file that is stored outside Slack]"),
    "call": (sdk.CallBlock(call_id="secret", call={"v1": {"name": "Standup", "join_url": URL}}), f"Standup\n{URL}"),
    "video": (
        sdk.VideoBlock(title="T", title_url=URL, alt_text="A", description="D", video_url=f"{URL}v", thumbnail_url=URL),
        f"T ({URL})\nD\nA\n{URL}v",
    ),
    "rich_text": (rich("if a<b> &lt; c:", kind="rich_text_preformatted", language="py"), "```py\nif a<b> &lt; c:\n```"),
    "table": (
        sdk.TableBlock(rows=[[raw("a|b"), rich("x\ny")], [raw("c")]]),
        "| a\\|b | x<br>y |\n| --- | --- |\n| c |  |",
    ),
    "data_table": (
        sdk.DataTableBlock(caption="C", rows=[[raw("a")], [{"type": "raw_number", "value": 1500, "text": "1,500"}]]),
        "C\n| a |\n| --- |\n| 1,500 |",
    ),
    "data_visualization": (
        {"type": "data_visualization", "title": "T", "chart": CHART},
        "T\n[bar chart]\nSales: Q1 = 0",
    ),
    "task_card": (TASK, f"T\nO\nerror\n[S]({URL})"),
    "plan": (sdk.PlanBlock(title="P", tasks=[TASK]), f"P\nT\nO\nerror\n[S]({URL})"),
    "alert": (sdk.AlertBlock(text=plain("A"), level="warning"), "A\nwarning"),
    "card": (CARD, f"T\nS\nB\n[button: Open] ({URL})"),
    "carousel": (sdk.CarouselBlock(elements=[CARD]), f"T\nS\nB\n[button: Open] ({URL})"),
    "container": (sdk.ContainerBlock(title=plain("T"), child_blocks=[sdk.HeaderBlock(text="H")]), "T\nH"),
    "layout": (
        {"type": "layout", "label": "L", "rows": [{"items": [{"block": rich("R")}]}], "fallback": [rich("R")]},
        "L\nR",
    ),
    "auth_provider": ({"type": "auth_provider", "name": plain("N"), "auth_url": URL}, f"N\n{URL}"),
}


@pytest.mark.parametrize("kind", BLOCKS)
def test_each_block_type_keeps_its_text_and_links(kind):
    block, expected = BLOCKS[kind]
    assert read(block) == expected


def test_every_block_type_of_the_sdk_is_tried():
    models = (each for _, each in inspect.getmembers(sdk, inspect.isclass) if issubclass(each, sdk.Block))
    assert {each.type for each in models if each is not sdk.Block} <= BLOCKS.keys()


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (Parts.Text(text="x", style={"code": True}), "`x`"),
        (Parts.Link(url=URL, text="a > b"), f"[a > b]({URL})"),
        (Parts.User(user_id="UBEN"), "@UBEN"),
        (Parts.Channel(channel_id="C1"), "#C1"),
        (Parts.UserGroup(usergroup_id="S1"), "@subteam^S1"),
        (Parts.Broadcast(range="here"), "@here"),
        (Parts.Emoji(name="tada"), ":tada:"),
        (Parts.Color(value="#ff0000"), "#ff0000"),
        (Parts.Date(timestamp=86400, format="{date}"), "1970-01-02 00:00 UTC"),
        (Parts.Tag(text="P1"), "P1"),
        (Parts.Canvas(file_id="F1", text="Notes", url=URL), f"Notes ({URL})"),
        (Parts.AttachmentMention(url=URL, text="OPS-1"), f"OPS-1 ({URL})"),
        (Parts.MessageMention(channel_id="C1", message_ts="1.2"), "https://slack.com/archives/C1/p12"),
        (
            Parts.SalesforceDataField(salesforce_record_id="1"),
            "[not readable: content of the type salesforce_data_field]",
        ),
    ],
)
def test_each_element_of_rich_text_is_read(run, expected):
    assert read(rich("a ", run, " b")) == f"a {expected} b"


def test_lists_quotes_and_chosen_values_keep_their_form():
    items = [rich(each)["elements"][0] for each in "ab"]
    assert (
        read(rich("x"), rich(*items, kind="rich_text_list", style="ordered", offset=2, indent=1))
        == "x\n    3. a\n    4. b"
    )
    assert read(rich("a\nb", kind="rich_text_quote")) == "> a\n> b"
    pickers = [sdk.UserSelectElement(initial_user="UBEN"), sdk.DatePickerElement(initial_date="2030-01-31")]
    assert read(sdk.ActionsBlock(elements=pickers)) == "chosen: @UBEN\nchosen: 2030-01-31"


@pytest.mark.parametrize(
    ("summary", "block", "expected"),
    [
        (
            "_a_ &amp; <https://x.org|b>",
            rich("a & ", Parts.Link(url="https://x.org", text="b")),
            "_a_ & [b](https://x.org)",
        ),
        ("👍", rich("👍"), "👍"),
        ("Build failed", sdk.SectionBlock(text="Build 7 failed"), "Build 7 failed"),
        ("see", rich("see the rest"), "see the rest"),
        ("New alert", rich("On db-1"), "New alert\nOn db-1"),
    ],
)
def test_what_the_text_and_the_blocks_both_say_is_given_once(summary, block, expected):
    assert read(block, summary=summary) == expected


def test_a_type_that_slack_adds_later_is_read_or_named():
    assert read({"type": "poll", "question": plain("Lunch?"), "choices": [{"label": "Yes"}]}) == "Lunch?\nYes"
    reader = BlockKitReader()
    reader.read_body("", [{"type": "hologram", "id": "H1"}])
    assert reader.unreadable == ["content of the type hologram"]


NAMES = ["type", "text", "elements", "rows", "chart", "series", "data", "url", "value", "style", "slack_file", "files"]
NAMES += ["message_blocks", "message", "blocks", "indent", "timestamp", "fallback", "initial_user", "axis_config"]
KINDS = [*BLOCKS, "rich_text_list", "rich_text_quote", "date", "link", "button", "users_select", "raw_number"]
anything = st.recursive(
    st.none() | st.integers() | st.sampled_from([*KINDS, "²"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4),
)


@given(st.sampled_from(KINDS), st.dictionaries(st.sampled_from(NAMES[1:]), anything, max_size=5))
def test_a_malformed_block_never_costs_the_rest_of_the_message(kind, fields):
    reader = BlockKitReader()
    assert "kept" in reader.read_body("kept", [fields | {"type": kind}])
    assert "kept" in reader.read_attachment(fields | {"pretext": "kept"})


def test_a_reference_link_keeps_its_address_when_code_with_a_token_cuts_the_message():
    written = f"See [docs][1] and `<!channel>`.\n\nMore.\n\n[1]: {URL}\n\n`<!here>`\n\nAgain [docs][1]."
    first, _, _, last, _ = blocks.render_message(Post(marker="m", place="C", thread="", kind="reply", text=written))[
        "blocks"
    ]
    assert {"type": "link", "url": URL, "text": "docs"} in first["elements"][0]["elements"]
    assert last["text"] == f"[1]: {URL}\n\nAgain [docs][1]."
