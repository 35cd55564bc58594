"""Drives headless Chromium through the DevTools protocol, on a pair of pipes."""

import fcntl
import json
import os
import subprocess
import tempfile

# The page's timers fire only when a test says so.
HELD_TIMERS = "window.timers = []; window.setTimeout = action => timers.push(action);"

NO_BUS = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}


class Browser:
    def __init__(self, program):
        self.events, self.count, self.session, self.unread = [], 0, None, b""
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        its_input, self.input = os.pipe()
        self.output, its_output = os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
        options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
        options += ["--disable-background-networking", "--no-first-run", "--remote-debugging-pipe"]
        options += ["--host-resolver-rules=MAP * ~NOTFOUND"]
        self.process = subprocess.Popen(
            [
                *["bash", "-c", f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}', "-", program, *options],
                *["--log-level=3", f"--user-data-dir={self.profile.name}"],
            ],
            pass_fds=ends,
            env=os.environ | NO_BUS,
        )
        for end in (its_input, its_output, *ends):
            os.close(end)
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self.session = self.call("Target.attachToTarget", targetId=target, flatten=True)[
            "sessionId"
        ]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Page.addScriptToEvaluateOnNewDocument", source=HELD_TIMERS)
        self.resize(1400, 1000)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.input)  # which ends it
        self.process.wait()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            more = os.read(self.output, 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(message)
        if "method" in message:
            self.events.append(message)
        assert message.get("method") not in ("Runtime.exceptionThrown", "Log.entryAdded"), message
        return message

    def call(self, method, **params):
        self.count += 1
        session = {"sessionId": self.session} if self.session else {}
        request = {"id": self.count, "method": method, "params": params, **session}
        os.write(self.input, json.dumps(request).encode() + b"\0")
        while (answer := self.receive()).get("id") != self.count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def loading(self, action):
        """Does something that loads a page, and returns the addresses that were fetched."""
        self.events.clear()
        action()
        while not any(each["method"] == "Page.loadEventFired" for each in self.events):
            self.receive()
        requests = [each for each in self.events if each["method"] == "Network.requestWillBeSent"]
        return [each["params"]["request"]["url"] for each in requests]

    def open(self, path):
        fetched = self.loading(lambda: self.call("Page.navigate", url=path.as_uri()))
        assert fetched == [path.as_uri()], fetched

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def evaluate(self, script):
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        return self.evaluate(f"[...document.querySelectorAll(`{selector}`)].map(e => {expression})")

    def centre(self, selector, text=""):
        """Scrolls to the first such element that has the text, and returns where it is."""
        return self.evaluate(f"""{{
            const found = [...document.querySelectorAll(`{selector}`)]
                .find(e => e.textContent.includes(`{text}`));
            found.scrollIntoView({{block: 'center'}});
            const box = found.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2]
        }}""")

    def mouse(self, kind, x, y, buttons=0):
        button = "left" if buttons or kind == "Released" else "none"
        state = {"button": button, "buttons": buttons, "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", x=x, y=y, **state)

    def drag(self, start, end):
        self.mouse("Pressed", *start, buttons=1)
        self.mouse("Moved", *end, buttons=1)
        self.mouse("Released", *end)

    def click(self, selector, text=""):
        place = self.centre(selector, text)
        self.drag(place, place)
