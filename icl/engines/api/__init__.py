"""The `openai:` engine, for any server that speaks OpenAI's protocol."""
