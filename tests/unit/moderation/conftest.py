from tests.moderating import folder, postgres_server, postgres_url, site, standing_team, team  # noqa: F401
