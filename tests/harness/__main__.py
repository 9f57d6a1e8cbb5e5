"""`python -m harness COMMAND...` runs a command against a controller that ends with the command.

SANDGATE_CONFIG names the controller's client.toml, and SANDGATE_TEST_IMAGE names the Debian image.
"""

import os
import sys
import tempfile

from harness import images
from harness.controller import Controllers
from harness.foreground import exit_with
from harness.host import current_host

host = current_host()
image = images.load(host).debian
with tempfile.TemporaryDirectory() as directory, Controllers(host, directory) as start:
    found = {"SANDGATE_CONFIG": str(start().config), "SANDGATE_TEST_IMAGE": image}
    exit_with(sys.argv[1:], {**os.environ, **found})
