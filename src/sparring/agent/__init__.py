"""The agent: one loop for every role, its tools, its models and its prompts."""
