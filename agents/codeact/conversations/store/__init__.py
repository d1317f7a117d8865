"""The database of conversations. Only `schema`, `database` and `rows` need SQLAlchemy."""
