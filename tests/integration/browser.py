"""Headless Chromium, which can reach nothing but loopback."""

import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

ARGUMENTS = [
    "--headless=new",
    "--no-sandbox",  # it cannot make one as root, or in most containers
    "--disable-gpu",
    "--hide-scrollbars",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser(webdriver.Chrome):
    def __init__(self):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for argument in ARGUMENTS:
            options.add_argument(argument)
        super().__init__(service=Service(shutil.which("chromedriver")), options=options)
        self.emulate()

    def emulate(self, width=1100, scheme="light", media="screen", height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})

    def value(self, expression):
        return self.execute_script(f"return {expression}")

    def text(self, selector="main"):
        return self.execute_script("return document.querySelector(arguments[0])?.textContent ?? ''", selector)

    def count(self, selector):
        return self.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    def assert_sound(self):
        """With everything unfolded: no message in the console, nothing undrawn, and nothing off the side."""
        self.execute_script("document.querySelectorAll('details').forEach(d => d.open = true); drawCharts()")
        assert self.get_log("browser") == []
        assert self.count(".chart:empty") == 0
        markup = self.value("document.querySelector('main').innerHTML")
        assert not [word for word in ("NaN", "undefined", "Infinity", "[object") if word in markup]
        assert self.value("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
