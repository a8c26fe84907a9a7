"""The types that users, operators and backends exchange."""
