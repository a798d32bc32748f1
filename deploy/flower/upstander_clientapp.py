"""What each SuperNode runs."""

from upstander.sites.supernode import app as installed

app = installed
