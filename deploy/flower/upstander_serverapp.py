"""What the SuperLink runs."""

import logging

from upstander_server.app import app as installed

logging.getLogger("upstander").addHandler(logging.StreamHandler())
logging.getLogger("upstander").setLevel(logging.INFO)

app = installed
