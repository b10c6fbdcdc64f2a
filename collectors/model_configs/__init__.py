"""Where a language model's ``config.json`` comes from."""
