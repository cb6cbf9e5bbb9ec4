"""An ACP agent that obeys the last line of each prompt, and notes in its folder all that it is sent."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

FLAGS, SESSIONS = set(sys.argv[1:]), Path(os.environ["HOME"], "sessions")
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
incoming = queue.Queue()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(session, what, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": what, **fields}})


def say(session, text):
    update(session, "agent_message_chunk", content={"type": "text", "text": text})


def note(what):
    with Path("heard.jsonl").open("a") as file:
        file.write(json.dumps(what) + "\n")


def read():
    for line in sys.stdin:
        note(message := json.loads(line))
        incoming.put(message)
    os._exit(0)


def ask(session, number, command, options=OPTIONS):
    call = {"toolCallId": f"c{number}"}
    update(session, "tool_call", **call, title=f"Run {command}", kind="execute", rawInput={"command": command})
    params = {"sessionId": session, "toolCall": call, "options": options}
    send(id=f"p{number}", method="session/request_permission", params=params)
    while "id" not in (answer := incoming.get()):
        pass
    allowed = answer["result"]["outcome"].get("optionId") == "allow_once"
    if allowed:
        subprocess.run(command, shell=True, stdout=subprocess.DEVNULL)
    update(session, "tool_call_update", **call, status="completed" if allowed else "failed")
    say(session, "Ran it." if allowed else "I may not.")


def obey(session, text):
    for number, step in enumerate(text.splitlines()[-1].split(": ", 1)[-1].split(" | ")):
        verb, _, rest = step.partition(" ")
        match verb:
            case "say":
                say(session, rest.replace("SURROGATE", "\ud83d"))
            case "ask":
                ask(session, number, rest)
            case "insist":
                ask(session, number, rest, OPTIONS[:1])
            case "work":
                update(session, "tool_call", toolCallId="w", title=rest, status="in_progress")
            case "sh":
                say(session, subprocess.getoutput(rest))
            case "wait":
                incoming.get()
                return {"result": {"stopReason": "cancelled"}}
            case "hang":
                time.sleep(1000)
            case "die":
                os._exit(3)
            case "garbage":
                while True:
                    print("\x00 not JSON", flush=True)
            case "huge":
                say(session, "x" * 17 * 2**20)
            case "nonsense":
                return {"result": {"stopReason": 7}}
            case "error":
                return {"error": {"code": -32000, "message": "secret words"}}
            case "cost":
                update(session, "usage_update", used=1, size=2, cost={"amount": float(rest), "currency": "USD"})
                usage = {"totalTokens": 1500, "inputTokens": 1000, "outputTokens": 500}
                return {"result": {"stopReason": "end_turn", "usage": usage}}
            case _:
                say(session, f"Heard {step}")
    return {"result": {"stopReason": "end_turn"}}


def answer(method, params):
    match method:
        case "initialize":
            abilities = {"loadSession": "loads" in FLAGS, "promptCapabilities": {"image": "sees" in FLAGS}}
            return {"result": {"protocolVersion": 1, "agentCapabilities": abilities}}
        case "session/new":
            if "loads" in FLAGS:
                SESSIONS.write_text(session := f"s{time.time_ns()}")
            else:
                session = "s"
            offered = [{"name": name, "description": ""} for name in ("init", "review", "login", *FLAGS & {"compact"})]
            update(session, "available_commands_update", availableCommands=offered)
            return {"result": {"sessionId": session}}
        case "session/load" if SESSIONS.exists() and SESSIONS.read_text() == params["sessionId"]:
            say(params["sessionId"], "An old answer, replayed.")
            return {"result": {}}
        case "session/prompt":
            return obey(params["sessionId"], params["prompt"][0]["text"])
    return {"error": {"code": -32601, "message": "no"}}


print("Welcome to a banner", flush=True)
threading.Thread(target=read, daemon=True).start()
while "mute" in FLAGS or (message := incoming.get()):
    if "mute" in FLAGS:
        time.sleep(1)
    elif "id" in message and "method" in message:
        send(id=message["id"], **answer(message["method"], message["params"]))
