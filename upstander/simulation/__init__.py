"""The deployment on loopback: a real server, and real clients with their own folders."""
