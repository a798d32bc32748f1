"""A folder's database, in SQLite or PostgreSQL. `Store(folder)` reads the corrections in either."""

from upstander_moderation.store.corrections import Correction, Store
from upstander_moderation.store.database import Database, StoreError
from upstander_moderation.store.marks import message_key

__all__ = ["Correction", "Database", "Store", "StoreError", "message_key"]
