"""The use cases, grouped by feature. Every front end calls these."""
