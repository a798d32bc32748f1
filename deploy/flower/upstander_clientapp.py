"""What each SuperNode runs."""

from upstander_client.supernode import app as installed

app = installed
