"""A folder's database, in SQLite or PostgreSQL. `Store(folder)` reads the corrections in either."""

from upstander_moderation.store.corrections import Correction, Store, message_key
from upstander_moderation.store.database import Database, StoreError

__all__ = ["Correction", "Database", "Store", "StoreError", "message_key"]
