"""A real LLM as the agent of a memory."""
