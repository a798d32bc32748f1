from tests.moderating import folder, postgres_server, postgres_url, site  # noqa: F401
